package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

type projectCommand struct {
	controlFlags
	List             projectList     `cmd:"" help:"List the projects."`
	Get              projectGet      `cmd:"" help:"Show a project."`
	Import           projectImport   `cmd:"" help:"Create a project from a document."`
	Apply            projectApply    `cmd:"" help:"Create a project, or make it match a document."`
	Export           projectExport   `cmd:"" help:"Print a project's document, with its webhook secrets."`
	Suspend          projectSuspend  `cmd:"" help:"Refuse and disconnect all of a project's actors."`
	Resume           projectResume   `cmd:"" help:"Lift a project's suspension."`
	Delete           projectDelete   `cmd:"" help:"Delete a project with all its data."`
	RotateSigningKey projectRotate   `cmd:"" help:"Replace a signing key's secret, and print the new one."`
	WebhookFailures  projectFailures `cmd:"" help:"List the webhook calls that were given up."`
}

type projectArg struct {
	Project string `arg:"" help:"The project's slug."`
}

type documentArg struct {
	File string `arg:"" help:"A project document in JSON or YAML, or - for standard input."`
}

type (
	projectList     struct{}
	projectGet      struct{ projectArg }
	projectImport   struct{ documentArg }
	projectExport   struct{ projectArg }
	projectSuspend  struct{ projectArg }
	projectResume   struct{ projectArg }
	projectDelete   struct{ projectArg }
	projectFailures struct{ projectArg }
	projectApply    struct {
		documentArg
		DryRun bool `help:"List what would change, and change nothing."`
	}
	projectRotate struct {
		projectArg
		Ref string `arg:"" help:"The signing key's ref in the document."`
	}
)

func (c *control) projects() table[client.ProjectInfo] {
	return table[client.ProjectInfo]{c, "PROJECT\tNAME\tSTATUS", func(p client.ProjectInfo) []string {
		return []string{p.Slug, p.Name, activeCell(p.IsActive)}
	}}
}

func (*projectList) Run(ctx context.Context, c *control) error {
	return c.projects().all(func(page client.Page) (client.List[client.ProjectInfo], error) { return c.api.Projects(ctx, page) })
}

func (p *projectGet) Run(ctx context.Context, c *control) error {
	return c.projects().one(c.api.Project(ctx, p.Project))
}

func (p *projectImport) Run(ctx context.Context, c *control) error {
	document, _, err := c.readDocument(p.File)
	if err != nil {
		return err
	}
	return c.applied(c.api.ImportProject(ctx, document))
}

func (p *projectApply) Run(ctx context.Context, c *control) error {
	document, slug, err := c.readDocument(p.File)
	if err != nil {
		return err
	}
	if !p.DryRun {
		return c.applied(c.api.ApplyProject(ctx, slug, document))
	}
	plan, err := c.api.PlanProject(ctx, slug, document)
	if err != nil {
		return err
	}
	return c.changed(plan, client.Outcome{Warnings: plan.Warnings}, func() error {
		fmt.Fprintf(c.stdout, "Dry run for project %s: nothing was changed.\n", plan.ProjectID)
		return c.printChanges(plan)
	})
}

func (c *control) printChanges(applied client.Applied) error {
	if len(applied.Changes) == 0 {
		return c.line("The project matches the document.")()
	}
	changes := table[client.Change]{c, "ACTION\tKIND\tNAME", func(change client.Change) []string {
		return []string{change.Action, change.Kind, change.Name}
	}}
	fmt.Fprintln(c.stdout)
	if err := changes.print(applied.Changes...); err != nil {
		return err
	}
	removesScope := func(change client.Change) bool { return change.Action == "delete" && change.Kind == "scope" }
	if slices.ContainsFunc(applied.Changes, removesScope) {
		fmt.Fprintf(c.stdout, "\nA removed scope's data is kept for seven days. To bring one back: scopewire scope undelete %s SCOPE\n", applied.ProjectID)
	}
	return nil
}

// readDocument returns the document as JSON, since a gateway refuses very dense YAML
// that is fine in a file. It prints every problem of a document that it refuses.
func (c *control) readDocument(file string) (data []byte, slug string, err error) {
	data, err = c.read(file)
	if err != nil {
		return nil, "", err
	}
	doc, err := project.Parse(data)
	if err != nil {
		for _, problem := range fault.From(err).Problems {
			fmt.Fprintf(c.stderr, "%s: %s\n", file, problem)
		}
		return nil, "", fmt.Errorf("%s is not a valid project document, and nothing was changed", file)
	}
	data, err = json.Marshal(doc)
	return data, doc.Slug(), err
}

func (c *control) applied(applied client.Applied, outcome client.Outcome, err error) error {
	if err != nil {
		return err
	}
	return c.changed(applied, outcome, func() error {
		fmt.Fprintf(c.stdout, "Applied project %s.\n", applied.ProjectID)
		if err := c.printChanges(applied); err != nil {
			return err
		}
		var secrets [][]string
		for _, a := range applied.Actors {
			secrets = append(secrets, []string{a.AccessToken, "actor", a.Ref})
		}
		for _, k := range applied.SigningKeys {
			secrets = append(secrets, []string{k.SigningKey, "signing key", k.Ref})
		}
		secrets = slices.DeleteFunc(secrets, func(row []string) bool { return row[0] == "" })
		if len(secrets) == 0 {
			return nil
		}
		fmt.Fprint(c.stdout, "\nThese secrets are shown only now.\n\n")
		return table[[]string]{c, "SECRET\tKIND\tREF", slices.Clone[[]string]}.print(secrets...)
	})
}

func (p *projectExport) Run(ctx context.Context, c *control) error {
	document, err := c.api.ExportProject(ctx, p.Project)
	if err != nil {
		return err
	}
	return c.printJSON(document)
}

func (p *projectSuspend) Run(ctx context.Context, c *control) error {
	return c.projects().change(c.api.SetProjectActive(ctx, p.Project, false))
}

func (p *projectResume) Run(ctx context.Context, c *control) error {
	return c.projects().change(c.api.SetProjectActive(ctx, p.Project, true))
}

func (p *projectDelete) Run(ctx context.Context, c *control) error {
	return c.done("Deleted project %s.", p.Project)(c.api.DeleteProject(ctx, p.Project))
}

func (p *projectRotate) Run(ctx context.Context, c *control) error {
	key, outcome, err := c.api.RotateSigningKey(ctx, p.Project, p.Ref)
	if err != nil {
		return err
	}
	return c.changed(key, outcome, c.line(key.SigningKey))
}

func (p *projectFailures) Run(ctx context.Context, c *control) error {
	failures := table[json.RawMessage]{c, "FAILURE", func(f json.RawMessage) []string { return []string{string(f)} }}
	return failures.allOf(ctx, p.Project, c.api.WebhookFailures)
}
