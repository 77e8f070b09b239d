package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type requestCommand struct {
	Address string `arg:"" help:"The service's address."`
	Data    string `arg:"" help:"JSON if it parses, else a string. - reads standard input."`

	Door    doorFlags     `embed:""`
	Timeout time.Duration `default:"10s" help:"How long to wait for the answer."`
}

func (c *requestCommand) Run(ctx context.Context, s *streams) error {
	if c.Timeout <= 0 {
		return usageError{errors.New("--timeout must be above 0")}
	}
	data, err := readData(c.Data, s.stdin)
	if err != nil {
		return err
	}
	door, err := c.Door.connect(ctx, s.stderr)
	if err != nil {
		return err
	}
	defer door.Close()
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	response, err := door.Request(ctx, c.Address, data)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("timeout: no answer within %v", c.Timeout)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(s.stdout, dataLine(response))
	return err
}
