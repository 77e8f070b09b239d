package deploy

import (
	"fmt"
	"os"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/natsauth"
)

// joinOperator makes a gateway's keys from those of an operator that exists already.
func joinOperator(signingKeyFile, credsFile string) (*natsauth.Keys, error) {
	signingKey, err := readOperatorKey(signingKeyFile)
	if err != nil {
		return nil, err
	}
	creds, err := os.ReadFile(credsFile)
	if err != nil {
		return nil, fmt.Errorf("read the system credentials: %w", err)
	}
	// The parsers' errors could quote a secret, so they are left out.
	userJWT, jwtErr := jwt.ParseDecoratedJWT(creds)
	jwtClaims, claimsErr := jwt.DecodeUserClaims(userJWT)
	user, keyErr := parseKey(creds)
	switch {
	case jwtErr != nil || claimsErr != nil || keyErr != nil:
		return nil, fmt.Errorf("%s is not a NATS credentials file, with a user's JWT and seed", credsFile)
	case jwtClaims.Subject != user.public:
		return nil, fmt.Errorf("the JWT and the seed in %s belong to different users", credsFile)
	case jwtClaims.Expires != 0 && jwtClaims.Expires <= time.Now().Unix():
		return nil, fmt.Errorf("the credentials in %s have expired", credsFile)
	}
	return natsauth.NewKeys(signingKey.seed, userJWT, user.seed)
}

func readOperatorKey(path string) (key, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return key{}, fmt.Errorf("read the operator's key: %w", err)
	}
	operator, err := parseKey(text)
	if err != nil || !nkeys.IsValidPublicOperatorKey(operator.public) {
		return key{}, fmt.Errorf("%s holds no operator seed, which starts with SO", path)
	}
	return operator, nil
}
