package login

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/internal/project"
)

const filePollInterval = 250 * time.Millisecond

// File is the static auth file, as last read without a fault.
type File struct {
	path    string
	log     *slog.Logger
	current atomic.Pointer[project.AuthFile]

	// What the watcher saw last.
	info    os.FileInfo
	content []byte
}

// ReadFile reads the auth file for the first time.
func ReadFile(path string, log *slog.Logger) (*File, error) {
	f := &File{path: path, log: log}
	if _, err := f.reload(); err != nil {
		return nil, fmt.Errorf("auth file %s: %w", path, err)
	}
	return f, nil
}

var noFile = &project.AuthFile{}

// Current returns the last good version. A nil File is empty.
func (f *File) Current() *project.AuthFile {
	if f == nil {
		return noFile
	}
	return f.current.Load()
}

// Declared returns the file's actor of that name in a project, or nil.
func (f *File) Declared(slug, actor string) *project.External {
	for _, e := range f.Current().Tokens {
		if e.Root.Project == slug && e.Actor == actor {
			return e
		}
	}
	return nil
}

// Watch calls changed after each new good version, until ctx ends. It polls,
// which also follows editors that rename and mounts that swap a link.
func (f *File) Watch(ctx context.Context, changed func()) {
	ticker := time.NewTicker(filePollInterval)
	defer ticker.Stop()
	for reported := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		switch loaded, err := f.reload(); {
		case loaded:
			f.log.Info("reloaded the auth file", "path", f.path, "tokens", len(f.Current().Tokens))
			reported = ""
			changed()
		case err != nil && err.Error() != reported:
			f.log.Error("the auth file is broken, so the last good version stays in force", "path", f.path, "error", err)
			reported = err.Error()
		}
	}
}

func (f *File) reload() (loaded bool, err error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return false, err
	}
	// Two writes can share a coarse timestamp, so a young file is always read.
	if f.info != nil && os.SameFile(info, f.info) && info.ModTime().Equal(f.info.ModTime()) && info.Size() == f.info.Size() &&
		time.Since(info.ModTime()) > 3*time.Second {
		return false, nil
	}
	content, err := os.ReadFile(f.path)
	if err != nil {
		return false, err
	}
	same := f.info != nil && bytes.Equal(content, f.content)
	f.info, f.content = info, content
	if same {
		return false, nil
	}
	parsed, err := project.ParseAuthFile(content)
	if err != nil {
		return false, err
	}
	for _, warning := range parsed.Warnings {
		f.log.Warn("auth file", "path", f.path, "warning", warning.String())
	}
	f.current.Store(parsed)
	return true, nil
}
