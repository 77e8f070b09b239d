// Package atomicfile writes private files that survive a crash whole or not at all.
package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Create writes a file with mode 0600, and fails if it exists.
func Create(path string, data []byte) error { return write(path, content(data), os.Link) }

// Replace leaves either the old content or the new, whenever the machine stops.
func Replace(path string, data []byte) error { return ReplaceWith(path, content(data)) }

// ReplaceWith is Replace for content that is streamed. If fill fails, the old content stays.
func ReplaceWith(path string, fill func(io.Writer) error) error { return write(path, fill, os.Rename) }

// Update is Replace for a small file that changes often. A disk writes a sector whole or not at
// all, so content that fits in one, and is as long as the old, is written in place. That spares
// making a file, and syncing its folder.
func Update(path string, data []byte) error {
	const sector = 512
	if info, err := os.Stat(path); err != nil || info.Size() != int64(len(data)) || len(data) > sector {
		return Replace(path, data)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0) //nolint:gosec // the caller names its own file
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

func content(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// write syncs the data to a private temporary file, which publish then names.
func write(path string, fill func(io.Writer) error, publish func(from, to string) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }() // already gone after a rename
	if err := errors.Join(fill(temp), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := publish(temp.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	err = dir.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil // nor can some network file systems
	}
	return errors.Join(err, dir.Close())
}
