package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/scopewire/scopewire/client"
)

type auditCommand struct {
	controlFlags
	Project string `help:"Show only this project's log."`
	Root    string `help:"Show only this root's log."`
	Limit   int    `default:"100" help:"How many entries to show, up to 1000."`
	After   string `placeholder:"CURSOR" help:"Go on where an earlier call ended."`
}

func (a *auditCommand) Run(ctx context.Context, c *control) (err error) {
	var log client.List[client.AuditEvent]
	switch page := (client.Page{After: a.After, Limit: a.Limit}); {
	case a.Root != "":
		log, err = c.api.RootAudit(ctx, a.Root, page)
	case a.Project != "":
		log, err = c.api.ProjectAudit(ctx, a.Project, page)
	default:
		log, err = c.api.Audit(ctx, page)
	}
	err = table[client.AuditEvent]{c, "TIME\tBY\tACTION\tIN\tTARGET", func(e client.AuditEvent) []string {
		return []string{timeCell(e.Time), e.By, e.Action, cmp.Or(e.Root, e.Project), e.Target}
	}}.page(log, err)
	if err == nil && log.Next != "" && !c.json {
		fmt.Fprintf(c.stderr, "For older entries add --after=%s\n", plainText(log.Next))
	}
	return err
}
