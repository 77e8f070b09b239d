package main

import (
	"context"

	"github.com/scopewire/scopewire/client"
)

type collectorCommand struct {
	controlFlags
	List   collectorList   `cmd:"" help:"List a project's collectors."`
	Get    collectorGet    `cmd:"" help:"Show a collector."`
	Put    collectorPut    `cmd:"" help:"Copy every scope's traffic on an address into one root."`
	Delete collectorDelete `cmd:"" help:"End a collector."`
}

type collectorArgs struct {
	projectArg
	Name string `arg:"" help:"The collector's name."`
}

type (
	collectorList   struct{ projectArg }
	collectorGet    struct{ collectorArgs }
	collectorDelete struct{ collectorArgs }
	collectorPut    struct {
		collectorArgs
		Address string `required:"" help:"What to collect, such as chat/+/messages."`
		To      string `required:"" placeholder:"ROOT" help:"The root in which it arrives."`
	}
)

func (c *control) collectors() table[client.Collector] {
	return table[client.Collector]{c, "COLLECTOR\tADDRESS\tTO", func(k client.Collector) []string { return []string{k.Name, k.Address, k.To} }}
}

func (k *collectorList) Run(ctx context.Context, c *control) error {
	return c.collectors().allOf(ctx, k.Project, c.api.Collectors)
}

func (k *collectorGet) Run(ctx context.Context, c *control) error {
	return c.collectors().one(c.api.Collector(ctx, k.Project, k.Name))
}

func (k *collectorPut) Run(ctx context.Context, c *control) error {
	return c.collectors().change(c.api.PutCollector(ctx, k.Project, client.Collector{Name: k.Name, Address: k.Address, To: k.To}))
}

func (k *collectorDelete) Run(ctx context.Context, c *control) error {
	return c.done("Ended collector %s.", k.Name)(c.api.DeleteCollector(ctx, k.Project, k.Name))
}
