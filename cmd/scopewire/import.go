package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/scopewire/scopewire/client"
)

type importCommand struct {
	controlFlags
	Offers importOffers `cmd:"" help:"List what other roots offer to a root."`
	List   importList   `cmd:"" help:"List imports with their status."`
	Get    importGet    `cmd:"" help:"Show an import."`
	Put    importPut    `cmd:"" help:"Accept an export."`
	Delete importDelete `cmd:"" help:"End an import."`
}

type importerArg struct {
	Into string `arg:"" name:"root" help:"A root, or PROJECT.* for every scope of a project."`
}

// project returns the slug in PROJECT.*, and false for a root.
func (i *importerArg) project() (string, bool) { return strings.CutSuffix(i.Into, ".*") }

type importArgs struct {
	importerArg
	Name string `arg:"" help:"The import's name, under which its traffic appears."`
}

type (
	importOffers struct{ rootArg }
	importList   struct{ importerArg }
	importGet    struct{ importArgs }
	importDelete struct{ importArgs }
	importPut    struct {
		importArgs
		From       string   `placeholder:"ROOT" help:"The exporting root."`
		Export     string   `help:"The export's name there. The default is the import's."`
		Activation string   `placeholder:"TOKEN|FILE" help:"In place of --from: an activation token from an outside account, a file that holds one, or - for standard input."`
		Allow      []string `placeholder:"TYPE" help:"An actor type, or *, that the project's rules let use it; may repeat."`
	}
)

func (c *control) imports() table[client.ImportInfo] {
	return table[client.ImportInfo]{c, "IMPORT\tFROM\tEXPORT\tKIND\tADDRESS\tALLOW\tSTATUS", func(i client.ImportInfo) []string {
		return []string{i.Name, i.From, i.Export, i.Kind, i.Address, strings.Join(i.Allow, ","), i.Status}
	}}
}

func (i *importOffers) Run(ctx context.Context, c *control) error {
	return table[client.Offer]{c, "FROM\tEXPORT\tKIND\tADDRESS\tEXPIRES", func(o client.Offer) []string {
		return []string{o.From, o.Export, o.Kind, o.Address, timeCell(o.ExpiresAt)}
	}}.allOf(ctx, i.Root, c.api.Offers)
}

func (i *importList) Run(ctx context.Context, c *control) error {
	if slug, ok := i.project(); ok {
		return c.imports().allOf(ctx, slug, c.api.ProjectImports)
	}
	return c.imports().allOf(ctx, i.Into, c.api.Imports)
}

func (i *importGet) Run(ctx context.Context, c *control) error {
	if slug, ok := i.project(); ok {
		return c.imports().one(c.api.ProjectImport(ctx, slug, i.Name))
	}
	return c.imports().one(c.api.Import(ctx, i.Into, i.Name))
}

func (i *importPut) Run(ctx context.Context, c *control) error {
	if (i.From == "") == (i.Activation == "") {
		return usageError{errors.New("give either --from or --activation")}
	}
	token, err := c.activation(i.Activation)
	if err != nil {
		return err
	}
	accepted := client.Import{Name: i.Name, From: i.From, Export: i.Export, Token: token, Allow: i.Allow}
	if i.From != "" && i.Export == "" {
		accepted.Export = i.Name
	}
	if slug, ok := i.project(); ok {
		return c.imports().change(c.api.PutProjectImport(ctx, slug, accepted))
	}
	return c.imports().change(c.api.PutImport(ctx, i.Into, accepted))
}

// activation returns the token that a flag holds or names. The gateway takes it
// with or without the lines that nsc writes around it.
func (c *control) activation(flag string) (string, error) {
	const jwtStart = "eyJ"
	if flag == "" || strings.Contains(flag, jwtStart) {
		return flag, nil
	}
	content, err := c.read(flag)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its text would repeat the flag, which may be a secret
	}
	if err != nil {
		return "", fmt.Errorf("--activation is neither a token nor a file that can be read: %w", err)
	}
	return string(content), nil
}

func (i *importDelete) Run(ctx context.Context, c *control) error {
	done := c.done("Ended import %s.", i.Name)
	if slug, ok := i.project(); ok {
		return done(c.api.DeleteProjectImport(ctx, slug, i.Name))
	}
	return done(c.api.DeleteImport(ctx, i.Into, i.Name))
}
