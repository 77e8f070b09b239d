package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/client"
)

type actorCommand struct {
	controlFlags
	List        actorList    `cmd:"" help:"List a project's declared actors."`
	Get         actorGet     `cmd:"" help:"Show an actor."`
	Create      actorCreate  `cmd:"" help:"Create an actor, unless it exists, and print its access token."`
	Put         actorPut     `cmd:"" help:"Create or replace an actor."`
	Patch       actorPatch   `cmd:"" help:"Change some of an actor's fields."`
	Suspend     actorSuspend `cmd:"" help:"Refuse and disconnect an actor."`
	Resume      actorResume  `cmd:"" help:"Lift an actor's suspension."`
	RotateToken actorRotate  `cmd:"" help:"Replace an actor's access token, and print the new one."`
	Delete      actorDelete  `cmd:"" help:"Delete an actor and end its tokens."`
}

type actorArgs struct {
	projectArg
	Ref string `arg:"" help:"The actor's ref."`
}

type (
	actorList    struct{ projectArg }
	actorGet     struct{ actorArgs }
	actorCreate  struct{ actorPut }
	actorSuspend struct{ actorArgs }
	actorResume  struct{ actorArgs }
	actorRotate  struct{ actorArgs }
	actorDelete  struct{ actorArgs }
	actorPut     struct {
		actorArgs
		Scope     string `help:"The actor's scope. The default is none."`
		Name      string `help:"A name for people. The default is the ref."`
		ActorType string `help:"The actor's type. The default is user."`
		File      string `placeholder:"FILE" help:"The actor in JSON or YAML, or - for standard input. Flags win over it."`
	}
	actorPatch struct {
		actorArgs
		Patch string `arg:"" help:"A JSON merge patch."`
	}
)

func (c *control) actors() table[client.ActorInfo] {
	return table[client.ActorInfo]{c, "ACTOR\tNAME\tTYPE\tROOT\tSTATUS\tEXPIRES", func(a client.ActorInfo) []string {
		return []string{a.Ref, a.Name, a.ActorType, a.Root, cmp.Or(a.Status, "active"), timeCell(a.ExpiresAt.Time)}
	}}
}

func (a *actorList) Run(ctx context.Context, c *control) error {
	return c.actors().allOf(ctx, a.Project, c.api.Actors)
}

func (a *actorGet) Run(ctx context.Context, c *control) error {
	return c.actors().one(c.api.Actor(ctx, a.Project, a.Ref))
}

func (a *actorCreate) Run(ctx context.Context, c *control) error {
	_, err := c.api.Actor(ctx, a.Project, a.Ref)
	if err := absent("actor", err); err != nil {
		return err
	}
	return a.actorPut.Run(ctx, c)
}

func (a *actorPut) Run(ctx context.Context, c *control) error {
	var file struct {
		client.Actor
		Ref       string `json:"ref,omitzero"`
		Name      string `json:"name,omitzero"`
		ActorType string `json:"actorType,omitzero"`
		Root      string `json:"root,omitzero"`
		KeyID     string `json:"keyId,omitzero"`
	}
	if err := c.decodeFile(a.File, &file); err != nil {
		return err
	}
	if err := sameName("ref", file.Ref, a.Ref); err != nil {
		return err
	}
	actor := file.Actor
	actor.Ref, actor.Name = a.Ref, cmp.Or(a.Name, file.Name, a.Ref)
	actor.ActorType, actor.ScopeSlug = cmp.Or(a.ActorType, file.ActorType, "user"), cmp.Or(a.Scope, actor.ScopeSlug)
	// As in the API, root may only be an echo of an answer.
	if root := (address.Root{Project: a.Project, Scope: actor.ScopeSlug}); file.Root != "" && file.KeyID == "" && file.Root != root.String() {
		return errors.New("the file's root is read-only: set scopeSlug instead")
	}
	info, outcome, err := c.api.PutActor(ctx, a.Project, actor)
	err = c.actors().change(info, outcome, err)
	if err == nil && !c.json && info.AccessToken != "" {
		_, err = fmt.Fprintf(c.stdout, "\nIts access token is shown only now:\n%s\n", info.AccessToken)
	}
	return err
}

func (a *actorPatch) Run(ctx context.Context, c *control) error {
	patch, err := parsePatch(a.Patch)
	if err != nil {
		return err
	}
	return c.actors().change(c.api.PatchActor(ctx, a.Project, a.Ref, patch))
}

func (a *actorSuspend) Run(ctx context.Context, c *control) error {
	return c.actors().change(c.api.PatchActor(ctx, a.Project, a.Ref, client.Patch{"status": "disabled"}))
}

func (a *actorResume) Run(ctx context.Context, c *control) error {
	return c.actors().change(c.api.PatchActor(ctx, a.Project, a.Ref, client.Patch{"status": "active"}))
}

func (a *actorRotate) Run(ctx context.Context, c *control) error {
	token, outcome, err := c.api.RotateActorToken(ctx, a.Project, a.Ref)
	if err != nil {
		return err
	}
	return c.changed(token, outcome, c.line(token.AccessToken))
}

func (a *actorDelete) Run(ctx context.Context, c *control) error {
	return c.done("Deleted actor %s.", a.Ref)(c.api.DeleteActor(ctx, a.Project, a.Ref))
}
