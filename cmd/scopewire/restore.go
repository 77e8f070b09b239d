package main

import "context"

type restoreCommand struct {
	controlFlags
	File string `arg:"" help:"The file that backup wrote, or - for standard input."`
}

func (r *restoreCommand) Run(ctx context.Context, c *control) error {
	backup, err := c.read(r.File)
	if err != nil {
		return err
	}
	return c.done("Restored %s.", r.File)(c.api.Restore(ctx, backup))
}
