// Package textfile reads JSON and YAML as people save them into Go structs,
// strictly, and reports every problem with its place. It does no I/O.
package textfile
