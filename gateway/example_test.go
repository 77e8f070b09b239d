package gateway_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
)

const shop = `
version: 1
project: {name: Shop}
apps:
  - {slug: orders, name: Orders, topics: [placed], rooms: [{slug: all, name: All}]}
`

// A program serves the gateway beside its own routes, and manages tenants through methods.
func Example() {
	if err := embed(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output: a token for shop.acme; /realtime/readyz says 200 OK
}

func embed(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "scopewire")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary folder
	project, err := accounts.ParseDocument([]byte(shop))
	if err != nil {
		return err
	}
	gw, err := gateway.New(ctx, gateway.Config{DataDir: dir, Projects: []*accounts.Document{project}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer gw.Close()

	mux := http.NewServeMux()
	mux.Handle("/realtime/", http.StripPrefix("/realtime", gw.PublicHandler()))

	// At sign-up, and then at each login.
	if _, _, err := gw.Accounts().PutScope(ctx, "shop", accounts.Scope{Slug: "acme", Name: "Acme"}); err != nil {
		return err
	}
	token, err := gw.Accounts().Mint(ctx, accounts.TokenRequest{Root: "shop.acme", Actor: "user-42"})
	if err != nil {
		return err
	}

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, "/realtime/readyz", nil))
	fmt.Printf("a token for %s; /realtime/readyz says %d %s\n", token.Root, answer.Code, http.StatusText(answer.Code))
	return nil
}
