package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// exampleGateway stands for a gateway that is already running.
func exampleGateway() (url, apiKey string, stop func()) {
	dir := must(os.MkdirTemp("", "scopewire-example"))
	gw, url, stopGateway, err := serveSupport("127.0.0.1:0", gateway.Config{DataDir: dir})
	return url, must(gw, err).AdminKey(), func() {
		stopGateway()
		_ = os.RemoveAll(dir) // it is temporary
	}
}

func ExampleConnect() {
	url, apiKey, stop := exampleGateway()
	defer stop()
	ctx, api := context.Background(), client.NewAPI(url, apiKey)

	c := must(client.Connect(ctx, url, client.Options{
		TokenFunc: func(ctx context.Context) (string, error) {
			minted, err := api.Mint(ctx, client.TokenRequest{Root: "support.acme", Actor: "ann"})
			return minted.Token, err
		},
	}))
	defer c.Close()

	sub := must(c.Subscribe(ctx, "chat/general/messages", nil))
	must(c.Publish(ctx, "chat/general/messages", map[string]string{"text": "hello"}, nil))
	m := must(sub.Next(ctx))
	fmt.Println(sub.Subject(), m.From, string(m.Data))

	_, err := c.Subscribe(ctx, "chat/globex/general/messages", nil)
	fmt.Println("another tenant's address is refused:", errors.Is(err, client.ErrUnknownTopic))
	// Output:
	// support.acme.chat.general.messages ann {"text":"hello"}
	// another tenant's address is refused: true
}

func ExampleClient_Serve() {
	url, apiKey, stop := exampleGateway()
	defer stop()
	ctx := context.Background()
	minted := must(client.NewAPI(url, apiKey).Mint(ctx, client.TokenRequest{
		Root: "support.acme", Actor: "calculator", Claims: []string{"math"},
		Grants: []client.Grant{{Pattern: "math/#", Permission: "pubSub"}},
	}))
	c := must(client.Connect(ctx, url, client.Options{Token: minted.Token}))
	defer c.Close()

	// Only one connection gets the claim. Any other stands by here.
	claim := must(c.Claim(ctx, "math.double", &client.ClaimOptions{Wait: true}))
	service := must(c.Serve(ctx, "math/double/$inbox", func(_ context.Context, request client.Message) (any, error) {
		var n int
		err := request.Decode(&n)
		return 2 * n, err
	}, nil))
	defer service.Close()

	response := must(c.Request(ctx, "math/double/$inbox", 21))
	fmt.Println(claim.Details().Owner, "says", string(response.Data))
	// Output: calculator says 42
}
