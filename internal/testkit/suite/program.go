package suite

import (
	"fmt"
	"os/exec"
)

// Build puts the program of a main package at path. It runs anywhere inside the module.
func Build(pkg, path string) error {
	// go build links the program every time, which takes seconds. go run keeps it in
	// the build cache, and with -exec it runs "cp PROGRAM PATH" in its place.
	output, err := exec.Command("go", "run", "-exec", "cp", pkg, path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return nil
}
