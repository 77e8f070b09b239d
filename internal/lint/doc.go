// Package lint holds the checks on the source itself: rules for golangci-lint, and
// tests of which package may import and call what.
package lint
