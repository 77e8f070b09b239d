package project

import (
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

// Parse decodes and checks a project document, in any form that textfile reads.
// Its error is a *fault.Error (InvalidDocument) with every problem and its place.
func Parse(data []byte) (*Document, error) { return parse(data, textfile.LeastFile) }

// ParseBody is Parse for a document from a request, which gets less memory.
func ParseBody(data []byte) (*Document, error) { return parse(data, textfile.LeastDocument) }

func parse(data []byte, least int) (*Document, error) {
	var d Document
	source, problems := textfile.Decode(data, &d, textfile.Options{Least: least})
	if source != nil {
		var c checker
		c.document(&d)
		problems = append(problems, source.Locate(c.problems)...)
	}
	if err := textfile.Refuse(fault.InvalidDocument, problems); err != nil {
		return nil, err
	}
	return &d, nil
}
