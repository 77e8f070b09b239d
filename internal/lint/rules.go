//go:build ruleguard

package lint

import "github.com/quasilyte/go-ruleguard/dsl"

// hiddenAssignment keeps one statement to a line. A header may declare variables
// for its own statement, but a change to any other is easy to overlook there.
func hiddenAssignment(m dsl.Matcher) {
	m.Match(
		`if $init; $_ { $*_ }`,
		`if $init; $_ { $*_ } else { $*_ }`,
		`if $init; $_ { $*_ } else if $*_ { $*_ }`,
		`if $init; $_ { $*_ } else if $*_ { $*_ } else { $*_ }`,
		`switch $init; { $*_ }`,
		`switch $init; $_ { $*_ }`,
	).
		Where(!m["init"].Text.Matches(`^[\w, ]+:=`)).
		Report(`put "$init" on a line of its own`)
}
