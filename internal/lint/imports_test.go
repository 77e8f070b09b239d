package lint

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/scopewire/scopewire/"

// layers lists the product's packages from the bottom up. A package may import
// those of its own layer and of lower ones.
var layers = []string{
	`address client/js gateway/claims internal/apitypes internal/atomicfile internal/certificate internal/fault internal/jsapi internal/limit internal/origin
	 internal/pause internal/project internal/setting internal/textfile internal/wire`,
	`client`,
	`natsauth internal/doorkeeper internal/jstream internal/serviceaccount deploy`,
	`internal/control/state internal/control/startup internal/cursor`,
	`internal/control/journal`,
	`internal/control/nodes internal/fleet`,
	`internal/control`,
	`accounts`,
	inGateway(`backup codec fanout guard livegrants login message metrics oidc relay`),
	inGateway(`claimbus history membership metering presence restore retained webhook work`),
	inGateway(`root`),
	inGateway(`api api/printopenapi console session socket`),
	`gateway`,
	`cmd/scopewire internal/demo`,
}

func inGateway(names string) string {
	return "gateway/internal/" + strings.Join(strings.Fields(names), " gateway/internal/")
}

// productImports returns what each package imports, less tests, their helpers and examples.
func productImports(t *testing.T) map[string][]string {
	t.Helper()
	root, imports := os.DirFS("../.."), map[string][]string{}
	skipped := []string{".git", "docs", "integration", "internal/lint", "internal/testkit", "client/js/node_modules"}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skipped, name):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		list := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
			list = append(list, imported)
		}
		imports[path.Dir(name)] = list
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func TestImportsPointOneWay(t *testing.T) {
	layerOf := func(pkg string) int {
		return slices.IndexFunc(layers, func(layer string) bool { return slices.Contains(strings.Fields(layer), pkg) })
	}
	imports := productImports(t)
	for pkg, list := range imports {
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer: add it to one", pkg)
			continue
		}
		for _, imported := range list {
			own, isOurs := strings.CutPrefix(imported, module)
			if isOurs && (layerOf(own) < 0 || layerOf(own) > layerOf(pkg)) {
				t.Errorf("%s must not import %s", pkg, own)
			}
		}
	}
}

func TestStateAndRulesDoNoIO(t *testing.T) {
	imports := productImports(t)
	for _, pkg := range []string{"address", "internal/jsapi", "internal/project", "internal/control/state"} {
		if len(imports[pkg]) == 0 {
			t.Errorf("%s was not found", pkg)
		}
		for _, imported := range imports[pkg] {
			if slices.Contains([]string{"os", "net", "net/http", module + "internal/jstream"}, imported) || strings.HasPrefix(imported, "github.com/nats-io/nats.go") {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}
