package main

import (
	"context"
	"errors"
)

type revokeCommand struct {
	controlFlags
	Root  string `required:"" help:"The root, such as support-desk.acme."`
	Actor string `help:"End the tokens minted for this actor."`
	All   bool   `help:"End the tokens minted for anyone in the root."`
}

func (r *revokeCommand) Run(ctx context.Context, c *control) error {
	switch {
	case r.All == (r.Actor != ""):
		return usageError{errors.New("give either --actor or --all")}
	case r.All:
		return c.done("Revoked every token of %s.", r.Root)(c.api.RevokeAll(ctx, r.Root))
	}
	return c.done("Revoked the tokens of %s in %s.", r.Actor, r.Root)(c.api.Revoke(ctx, r.Root, r.Actor))
}
