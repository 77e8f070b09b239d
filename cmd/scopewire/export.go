package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/scopewire/scopewire/client"
)

type exportCommand struct {
	controlFlags
	List   exportList   `cmd:"" help:"List what a root offers."`
	Get    exportGet    `cmd:"" help:"Show an export."`
	Put    exportPut    `cmd:"" help:"Offer an address to other roots, or change the offer."`
	Delete exportDelete `cmd:"" help:"Withdraw an export."`
}

type rootArg struct {
	Root string `arg:"" help:"The root, such as support-desk.acme."`
}

type exportArgs struct {
	rootArg
	Name string `arg:"" help:"The export's name."`
}

type (
	exportList   struct{ rootArg }
	exportGet    struct{ exportArgs }
	exportDelete struct{ exportArgs }
	exportPut    struct {
		exportArgs
		Address   string   `required:"" help:"What to offer, such as market/prices/#."`
		To        []string `required:"" placeholder:"ROOT" help:"A root, PROJECT.* or a NATS account's public key; may repeat."`
		Kind      string   `enum:"stream,service" default:"stream" help:"A stream or a service."`
		ExpiresAt string   `placeholder:"TIME" help:"When the offer ends, in RFC 3339."`
	}
)

func (c *control) exports() table[client.ExportInfo] {
	return table[client.ExportInfo]{c, "EXPORT\tKIND\tADDRESS\tTO\tSTATUS\tEXPIRES", func(e client.ExportInfo) []string {
		return []string{e.Name, e.Kind, e.Address, strings.Join(e.To, ","), e.Status, timeCell(e.ExpiresAt.Time)}
	}}
}

// export prints one export with its activation tokens.
func (c *control) export(info client.ExportInfo, outcome client.Outcome, err error) error {
	if err := c.exports().change(info, outcome, err); err != nil || c.json || len(info.Activations) == 0 {
		return err
	}
	fmt.Fprintln(c.stdout)
	return table[client.Activation]{c, "ACCOUNT\tSUBJECT\tACTIVATION TOKEN", func(a client.Activation) []string {
		return []string{a.Account, a.Subject, a.Token}
	}}.print(info.Activations...)
}

func (e *exportList) Run(ctx context.Context, c *control) error {
	return c.exports().allOf(ctx, e.Root, c.api.Exports)
}

func (e *exportGet) Run(ctx context.Context, c *control) error {
	info, err := c.api.Export(ctx, e.Root, e.Name)
	return c.export(info, client.Outcome{}, err)
}

func (e *exportPut) Run(ctx context.Context, c *control) error {
	export := client.Export{Name: e.Name, Kind: e.Kind, Address: e.Address, To: e.To}
	if e.ExpiresAt != "" {
		if err := export.ExpiresAt.UnmarshalText([]byte(e.ExpiresAt)); err != nil {
			return usageError{fmt.Errorf("--expires-at: %w", err)}
		}
	}
	return c.export(c.api.PutExport(ctx, e.Root, export))
}

func (e *exportDelete) Run(ctx context.Context, c *control) error {
	return c.done("Withdrew export %s.", e.Name)(c.api.DeleteExport(ctx, e.Root, e.Name))
}
