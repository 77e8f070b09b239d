package main

import (
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
)

func TestActivationTakesTheFileThatNscWrites(t *testing.T) {
	want := startDesk(t)
	signer, _ := nkeys.CreateAccount()
	stranger, _ := signer.PublicKey()
	claims := jwt.NewActivationClaims(stranger)
	claims.ImportSubject, claims.ImportType = "weather.>", jwt.Stream
	token, _ := claims.Encode(signer)
	file, err := jwt.DecorateJWT(token)
	if err != nil {
		t.Fatal(err)
	}
	saveFile(t, "sky.jwt", string(file))
	// Only a token that was read can be refused for this reason.
	for _, flag := range []string{token, string(file), "sky.jwt"} {
		wantRun(t, exitFailed, "made for another account", "import", "put", "desk.acme", "sky", "--activation="+flag)
	}
	want(exitFailed, "import put desk.acme sky --activation missing.jwt", "neither a token nor a file")
}
