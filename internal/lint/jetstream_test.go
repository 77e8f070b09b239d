package lint

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestOnlyJstreamSpeaksToJetStream(t *testing.T) {
	speaks := regexp.MustCompile(`jetstream\.(New\w*\(|JetStream\b|DefaultAPIPrefix)|\.JetStream\(|"\$JS\.API\.`)
	var speakers []string
	for pkg := range productImports(t) {
		files, err := filepath.Glob("../../" + pkg + "/*.go")
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range files {
			source, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			// jsapi names JetStream's subjects for tenants' accounts and tokens.
			isExempt := strings.HasSuffix(name, "_test.go") || pkg == "internal/jsapi"
			if found := speaks.Find(source); found != nil && !isExempt {
				speakers = append(speakers, pkg)
				if pkg != "internal/jstream" {
					t.Errorf("%s has %s: use internal/jstream", name, found)
				}
			}
		}
	}
	if len(speakers) == 0 {
		t.Error("the pattern does not even match internal/jstream")
	}
}
