package client

import (
	"context"
	"net/http"

	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/project"
)

// The parts of a link. docs/federation.md describes their fields.
type (
	// Export offers an address to other roots.
	Export = project.Export
	// Import accepts an export.
	Import = project.Import
	// Collector copies every scope's traffic on an address into one root.
	Collector = project.Collector
)

// ExportInfo is an export as its own root sees it.
type ExportInfo apitypes.ExportInfo[Activation]

// Activation is a token with which an account that Scopewire does not manage
// imports one subject.
type Activation apitypes.Activation

// Offer is an export as a root that may import it sees it.
type Offer apitypes.Offer

// ImportInfo is an import with the state of its link.
type ImportInfo apitypes.ImportInfo

// Exports lists what a root offers.
func (a *API) Exports(ctx context.Context, root string, page Page) (List[ExportInfo], error) {
	return apiGet[List[ExportInfo]](ctx, a, at("roots", root, "exports").paged(page))
}

// Export looks one export up.
func (a *API) Export(ctx context.Context, root, name string) (ExportInfo, error) {
	return apiGet[ExportInfo](ctx, a, at("roots", root, "exports", name))
}

// PutExport offers an address of the root to others, or changes the offer.
func (a *API) PutExport(ctx context.Context, root string, export Export) (ExportInfo, Outcome, error) {
	return apiChange[ExportInfo](ctx, a, http.MethodPut, at("roots", root, "exports", export.Name), export)
}

// DeleteExport withdraws an offer.
func (a *API) DeleteExport(ctx context.Context, root, name string) (Outcome, error) {
	return a.remove(ctx, "roots", root, "exports", name)
}

// Offers lists what other roots offer to this one.
func (a *API) Offers(ctx context.Context, root string, page Page) (List[Offer], error) {
	return apiGet[List[Offer]](ctx, a, at("roots", root, "offers").paged(page))
}

// Imports lists what a root imports, its project's imports included.
func (a *API) Imports(ctx context.Context, root string, page Page) (List[ImportInfo], error) {
	return apiGet[List[ImportInfo]](ctx, a, at("roots", root, "imports").paged(page))
}

// Import looks one of a root's imports up.
func (a *API) Import(ctx context.Context, root, name string) (ImportInfo, error) {
	return apiGet[ImportInfo](ctx, a, at("roots", root, "imports", name))
}

// PutImport accepts an export into the root. On return the link carries traffic.
func (a *API) PutImport(ctx context.Context, root string, i Import) (ImportInfo, Outcome, error) {
	return apiChange[ImportInfo](ctx, a, http.MethodPut, at("roots", root, "imports", i.Name), i)
}

// DeleteImport ends a root's import.
func (a *API) DeleteImport(ctx context.Context, root, name string) (Outcome, error) {
	return a.remove(ctx, "roots", root, "imports", name)
}

// ProjectImports lists the imports that every scope of a project has.
func (a *API) ProjectImports(ctx context.Context, project string, page Page) (List[ImportInfo], error) {
	return apiGet[List[ImportInfo]](ctx, a, at("projects", project, "imports").paged(page))
}

// ProjectImport looks one of a project's imports up.
func (a *API) ProjectImport(ctx context.Context, project, name string) (ImportInfo, error) {
	return apiGet[ImportInfo](ctx, a, at("projects", project, "imports", name))
}

// PutProjectImport accepts an export to "project.*" into every scope, present and future.
func (a *API) PutProjectImport(ctx context.Context, project string, i Import) (ImportInfo, Outcome, error) {
	return apiChange[ImportInfo](ctx, a, http.MethodPut, at("projects", project, "imports", i.Name), i)
}

// DeleteProjectImport ends an import in every scope.
func (a *API) DeleteProjectImport(ctx context.Context, project, name string) (Outcome, error) {
	return a.remove(ctx, "projects", project, "imports", name)
}

// Collectors lists a project's collectors.
func (a *API) Collectors(ctx context.Context, project string, page Page) (List[Collector], error) {
	return apiGet[List[Collector]](ctx, a, at("projects", project, "collectors").paged(page))
}

// Collector looks one collector up.
func (a *API) Collector(ctx context.Context, project, name string) (Collector, error) {
	return apiGet[Collector](ctx, a, at("projects", project, "collectors", name))
}

// PutCollector creates or replaces a collector. The key must reach its root too.
func (a *API) PutCollector(ctx context.Context, project string, c Collector) (Collector, Outcome, error) {
	return apiChange[Collector](ctx, a, http.MethodPut, at("projects", project, "collectors", c.Name), c)
}

// DeleteCollector ends a collector.
func (a *API) DeleteCollector(ctx context.Context, project, name string) (Outcome, error) {
	return a.remove(ctx, "projects", project, "collectors", name)
}
