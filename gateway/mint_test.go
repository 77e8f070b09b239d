package gateway_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func pubSub(patterns ...string) (grants []address.Grant) {
	for _, pattern := range patterns {
		grants = append(grants, address.Grant{Pattern: pattern, Permission: address.PubSub})
	}
	return grants
}

// userKey returns a new public user key, and the option that proves it.
func userKey(t *testing.T) (string, func(*accounts.Token) nats.Option) {
	t.Helper()
	pair, err := nkeys.CreateUser()
	check(t, err)
	public, err := pair.PublicKey()
	check(t, err)
	return public, func(token *accounts.Token) nats.Option {
		return nats.UserJWT(func() (string, error) { return token.Token, nil }, pair.Sign)
	}
}

func TestMint(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(desk("p"))
	url := gw.NATSURL()

	t.Run("one token opens both doors", func(t *testing.T) {
		token := gw.Token("p.north", "visitor")
		claims, err := jwt.DecodeUserClaims(token.Token)
		check(t, err)
		if life := time.Until(token.ExpiresAt); claims.IssuerAccount != token.Account || claims.Expires != token.ExpiresAt.Unix() || life < 14*time.Minute || life > 15*time.Minute {
			t.Fatalf("%+v does not fit %v", token, claims)
		}
		c := login(t, gw, token.Token, general)
		for _, door := range []string{url, gw.NATSWebSocketURL()} {
			d := direct(t, door, token)
			sub := d.Listen("p.north.chat.general.messages")
			c.Publish(general, "out")
			natstest.Next(t, sub, `"out"`)
			c.Message(general, "out")
			d.Send("p.north.chat.general.messages", `{"n":1}`)
			c.Message(general, frame{"n": 1})
		}
	})
	t.Run("creds", func(t *testing.T) {
		token, file := gw.Mint(accounts.TokenRequest{Root: "p.north", Actor: "ned", Format: "creds"}), filepath.Join(t.TempDir(), "ned.creds")
		check(t, os.WriteFile(file, []byte(token.Creds), 0o600))
		conn, err := nats.Connect(url, nats.UserCredentials(file))
		check(t, err)
		conn.Close()
	})
	t.Run("a bound token opens only the direct door, with proof", func(t *testing.T) {
		public, prove := userKey(t)
		request := accounts.TokenRequest{Root: "p.north", Actor: "bound", PublicKey: public}
		token := gw.Mint(request)
		wantRefused(t, gw, token.Token)
		wantRefusedDirect(t, url, token)
		d := natstest.NewDirect(t, url, token.Token, token.InboxPrefix, prove(token))
		for range 3 { // all within a second or so
			done{t}.change(gw.Accounts().Revoke(t.Context(), root("p", "north"), "bound"))
			d.WaitClosed()
			old := token
			token = gw.Mint(request)
			d = natstest.NewDirect(t, url, token.Token, token.InboxPrefix, prove(token))
			wantRefusedDirect(t, url, old, prove(old))
		}
	})
	t.Run("direct false opens only the gateway door", func(t *testing.T) {
		token := gw.Mint(accounts.TokenRequest{Root: "p.north", Actor: "browser", Direct: new(false)})
		login(t, gw, token.Token, general)
		wantRefusedDirect(t, url, token)
	})
	t.Run("a changed token opens neither", func(t *testing.T) {
		north, south := gw.Token("p.north", "x"), gw.Token("p.south", "x")
		parts := strings.Split(north.Token, ".")
		parts[1] = strings.Split(south.Token, ".")[1]
		north.Token = strings.Join(parts, ".")
		wantRefused(t, gw, north.Token)
		wantRefusedDirect(t, url, north)
	})
	t.Run("many rooms", func(t *testing.T) {
		rooms := make([]string, 2000)
		for i := range rooms {
			rooms[i] = fmt.Sprintf(`{"slug": "room-%d", "name": "R"}`, i)
		}
		gw.Apply(`{"version": 1, "project": {"name": "Big"}, "apps": [{"slug": "a", "name": "A", "topics": ["t"], "rooms": [` + strings.Join(rooms, ",") + `]}]}`)
		_, err := gw.Accounts().Mint(t.Context(), accounts.TokenRequest{Root: "big._", Actor: "x"})
		wantErr(t, err, fault.GrantsTooLarge)
		if !strings.Contains(err.Error(), "fewer grants") || !strings.Contains(err.Error(), `"direct": false`) {
			t.Errorf("the refusal lacks a remedy: %v", err)
		}
		small := gw.Mint(accounts.TokenRequest{Root: "big._", Actor: "x", Direct: new(false)})
		login(t, gw, small.Token, "a/room-1999/t")
		if len(small.Token) > 1500 {
			t.Errorf("the token has %d bytes", len(small.Token))
		}
		// The largest token that is minted must be one that NATS takes.
		var patterns []string
		var largest *accounts.Token
		for err = nil; err == nil; {
			for range 20 {
				patterns = append(patterns, fmt.Sprintf("a/room-%d/t", len(patterns)))
			}
			var token *accounts.Token
			token, err = gw.Accounts().Mint(t.Context(), accounts.TokenRequest{Root: "big._", Actor: "x", Grants: pubSub(patterns...)})
			if err == nil {
				largest = token
			}
		}
		direct(t, url, largest)
		if len(largest.Token) < 60<<10 {
			t.Errorf("the largest token has only %d bytes", len(largest.Token))
		}
	})
	t.Run("a root's key cannot tell that another root declares a name", func(t *testing.T) {
		key, _, _, err := gw.Accounts().CreateKey(t.Context(), accounts.Key{Name: "k", Root: "p.south"})
		check(t, err)
		token, err := gw.Accounts().Mint(accounts.WithCaller(t.Context(), key.ID), accounts.TokenRequest{Root: "p.south", Actor: "ann"})
		check(t, err)
		login(t, gw, token.Token).Want(frame{"type": "subscribe", "topic": "ops/pager/alerts"}, frame{"error": "unknown_topic"})
	})
	type request = accounts.TokenRequest
	for name, c := range map[string]struct {
		request request
		want    fault.Code
		hint    string
	}{
		"no actor":                {request{Root: "p.north"}, fault.InvalidRequest, "actor"},
		"a newline in the actor":  {request{Root: "p.north", Actor: "a\r\nPING"}, fault.InvalidRequest, "U+000D"},
		"a wildcard root":         {request{Root: "p.*", Actor: "a"}, fault.InvalidRequest, "slug"},
		"a missing scope":         {request{Root: "p.west", Actor: "a"}, fault.NotFound, "west"},
		"another root's actor":    {request{Root: "p.south", Actor: "ann"}, fault.Forbidden, "one root"},
		"wider than declared":     {request{Root: "p.north", Actor: "ned", Grants: pubSub("ops/pager/alerts")}, fault.GrantsTooWide, "grants[0]"},
		"a long life":             {request{Root: "p.north", Actor: "a", TTL: "25h"}, fault.InvalidRequest, "24h"},
		"a bad pattern":           {request{Root: "p.north", Actor: "a", Grants: pubSub("a/#/b")}, fault.InvalidRequest, "last segment"},
		"a bad actor type":        {request{Root: "p.north", Actor: "a", ActorType: "robot"}, fault.InvalidRequest, "actorType"},
		"a bad claim":             {request{Root: "p.north", Actor: "a", Claims: []string{"a.>"}}, fault.InvalidRequest, "claims"},
		"a queue with a space":    {request{Root: "p.north", Actor: "a", Queues: []string{"a >"}}, fault.InvalidRequest, "queues[0]"},
		"a key that is no user's": {request{Root: "p.north", Actor: "a", PublicKey: "ABC"}, fault.InvalidRequest, "publicKey"},
		"creds for no door":       {request{Root: "p.north", Actor: "a", Format: "creds", Direct: new(false)}, fault.InvalidRequest, "direct"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := gw.Accounts().Mint(t.Context(), c.request)
			wantErr(t, err, c.want)
			if !strings.Contains(err.Error(), c.hint) {
				t.Errorf("%v does not mention %q", err, c.hint)
			}
		})
	}
}
