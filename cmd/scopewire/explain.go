package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/client"
)

type explainCommand struct {
	controlFlags
	Action    address.Permission `arg:"" enum:"publish,subscribe" help:"publish or subscribe."`
	Topic     string             `arg:"" help:"The address, as a client would write it."`
	Root      string             `required:"" help:"The root, such as support-desk.acme."`
	Actor     string             `help:"Ask about this actor. It wins over --token."`
	ActorType string             `help:"The type of an ad hoc actor. The default is user."`
	Token     string             `help:"Ask about the holder of this token."`
}

func (e *explainCommand) Run(ctx context.Context, c *control) error {
	question := client.Question{Actor: e.Actor, ActorType: e.ActorType, Topic: e.Topic, Action: e.Action}
	if e.Actor == "" {
		question.Token = e.Token
		if e.Token == "" {
			return usageError{errors.New("give --actor or --token")}
		}
	}
	answer, err := c.api.Explain(ctx, e.Root, question)
	if err != nil {
		return err
	}
	if c.json {
		return c.printJSON(answer)
	}
	verdict := "refused"
	if answer.Allowed {
		verdict = "allowed"
	}
	_, err = fmt.Fprintf(c.stdout, "%s\nsubject: %s\nreason:  %s\n", verdict, plainText(answer.Subject), plainText(answer.Reason))
	return err
}
