package main

import (
	"fmt"

	"github.com/scopewire/scopewire/deploy"
)

type rotateCommand struct {
	Dir         string `required:"" placeholder:"DIR" help:"The folder that init wrote."`
	OperatorKey string `required:"" placeholder:"FILE" help:"The operator's identity key."`
	Retire      bool   `help:"The second step: stop trusting the old key, once every gateway runs with the new one."`
}

func (c *rotateCommand) Run(s *streams) error {
	step, next := deploy.RotateOperatorKey, `Added a new signing key. Next:
  1. Restart the NATS nodes, one at a time, with their new nats-N.conf.
  2. Restart the gateways with the new gateway.keys, and wait until they are ready.
  3. Run this command again with --retire.`
	if c.Retire {
		step, next = deploy.RetireOperatorKey, `Removed the old signing key. Restart the NATS nodes, one at a time, with their
new nats-N.conf: each trusts the old key until then.`
	}
	if err := step(c.Dir, c.OperatorKey); err != nil {
		return err
	}
	fmt.Fprintln(s.stdout, next)
	return nil
}
