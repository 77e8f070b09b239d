package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/scopewire/scopewire/client"
)

// party is one tenant's connection.
type party struct {
	tenant
	door  *client.Client
	heard *client.Subscription
}

// Prove has both tenants use one address on the gateway at url, and reports each
// step to out. It fails if either hears the other, or may use the other's address.
func Prove(ctx context.Context, url, adminKey string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	api := client.NewAPI(url, adminKey)
	var parties []party
	for _, t := range tenants {
		token, err := api.Mint(ctx, client.TokenRequest{Root: t.root().String(), Actor: t.actors[0]})
		if err != nil {
			return fmt.Errorf("mint for %s: %w", t.scope, err)
		}
		p := party{tenant: t}
		p.door, err = client.Connect(ctx, url, client.Options{Token: token.Token})
		if err != nil {
			return fmt.Errorf("connect as %s: %w", t.scope, err)
		}
		defer p.door.Close()
		p.heard, err = p.door.Subscribe(ctx, messages, nil)
		if err != nil {
			return fmt.Errorf("subscribe as %s: %w", t.scope, err)
		}
		p.report(out, "subscribes", "%s = %s in account %.8s…", messages, p.heard.Subject(), token.Account)
		parties = append(parties, p)
	}
	// Each speaks again after the other, so a leak would come before its last line.
	for _, line := range []string{"Hello from %s", "Only %s can read this"} {
		for _, p := range parties {
			if _, err := p.door.Publish(ctx, messages, fmt.Sprintf(line, p.scope), nil); err != nil {
				return fmt.Errorf("publish as %s: %w", p.scope, err)
			}
		}
	}
	for _, p := range parties {
		if err := p.hearOwn(ctx, out); err != nil {
			return err
		}
	}
	return errors.Join(parties[0].trespass(ctx, globex, out), parties[1].trespass(ctx, acme, out))
}

func (p party) report(out io.Writer, verb, format string, args ...any) {
	fmt.Fprintf(out, "  %-7s %-11s %s\n", p.scope, verb, fmt.Sprintf(format, args...))
}

func (p party) hearOwn(ctx context.Context, out io.Writer) error {
	var lines [2]string
	for i := range lines {
		m, err := p.heard.Next(ctx)
		if err == nil {
			err = m.Decode(&lines[i])
		}
		if err != nil {
			return fmt.Errorf("listen as %s: %w", p.scope, err)
		}
		if m.From != p.actors[0] {
			return fmt.Errorf("%s heard %q from %q, who is not one of its own", p.scope, lines[i], m.From)
		}
	}
	p.report(out, "hears", "%q, %q", lines[0], lines[1])
	return nil
}

func (p party) trespass(ctx context.Context, other tenant, out io.Writer) error {
	theirs := "chat/" + other.scope + "/general/messages"
	_, err := p.door.Subscribe(ctx, theirs, nil)
	if err == nil {
		return fmt.Errorf("%s was let into %s", p.scope, theirs)
	}
	if !errors.Is(err, client.ErrUnknownTopic) {
		return fmt.Errorf("subscribe to %s as %s: %w", theirs, p.scope, err)
	}
	p.report(out, "is refused", "%s: %s", theirs, client.ErrUnknownTopic)
	return nil
}
