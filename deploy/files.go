package deploy

import (
	"errors"
	"io/fs"
	"os"

	"github.com/scopewire/scopewire/internal/atomicfile"
)

// file is a file that is yet to be written.
type file struct {
	path string
	data []byte
}

func (f file) create() error { return atomicfile.Create(f.path, f.data) }

func (f file) replace() error { return atomicfile.Replace(f.path, f.data) }

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
