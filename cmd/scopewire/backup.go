package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/scopewire/scopewire/client"
)

type backupCommand struct {
	controlFlags
	File string `arg:"" help:"The file to write or replace, or - for standard output."`
}

func (b *backupCommand) Run(ctx context.Context, c *control) error {
	backup, err := c.api.Backup(ctx)
	if err != nil {
		return err
	}
	if b.File == "-" {
		_, err = c.stdout.Write(backup)
		return err
	}
	if err := replaceFile(b.File, backup); err != nil {
		return fmt.Errorf("write %s: %w", b.File, err)
	}
	return c.done("Wrote %s. Restoring it takes this deployment's gateway.keys too.", b.File)(client.Outcome{}, nil)
}

// replaceFile leaves either the old file or the whole new one, with mode 0600.
func replaceFile(name string, data []byte) error {
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		return errors.New("it exists and is not a regular file")
	}
	file, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name)+".*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	_ = dir.Sync() // not every system can sync a folder
	return dir.Close()
}
