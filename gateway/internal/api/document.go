package api

import (
	"fmt"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

// readDocument refuses a document that would act beyond the path or the caller's reach.
func (c *call) readDocument() (*project.Document, error) {
	var doc *project.Document
	err := c.parseBody(documentBody, func(data []byte) (err error) {
		doc, err = project.ParseBody(data)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case !c.caller.reachesProject(doc.Slug()):
		return nil, fault.New(fault.Forbidden, "the document is for the project %s, and %s", doc.Slug(), fault.From(c.caller.outOfReach()).Hint)
	case c.project != "" && doc.Slug() != c.project:
		return nil, fault.New(fault.InvalidRequest, "the document is for the project %s and the path names %s: set project.slug, or change the path", doc.Slug(), c.project)
	}
	for i, collector := range doc.Collectors {
		if err := c.mayCollect(fmt.Sprintf("collectors[%d].to", i), doc.Slug(), collector); err != nil {
			return nil, err
		}
	}
	return doc, nil
}
