// Package lint holds the checks on the source itself: rules for golangci-lint, and
// a test of the direction of imports.
package lint
