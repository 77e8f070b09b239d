package state

import (
	"encoding/json"

	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

// The parts of a project document, under the names that this package uses most.
type (
	Document   = project.Document
	Scope      = project.Scope
	Limits     = project.Limits
	Actor      = project.Actor
	AppAccess  = project.AppAccess
	RoomAccess = project.RoomAccess
	Room       = project.Room
	TypeGrant  = project.TypeGrant
	Export     = project.Export
	Import     = project.Import
	Collector  = project.Collector
)

// What the API shows of state.
type (
	Page         = apitypes.Page
	List[T any]  = apitypes.List[T]
	ProjectInfo  = apitypes.ProjectInfo
	Change       = apitypes.Change
	ScopeInfo    = apitypes.ScopeInfo
	RemovedScope = apitypes.RemovedScope
	ActorInfo    = apitypes.ActorInfo
	ActorToken   = apitypes.ActorToken
	SigningKey   = apitypes.SigningKey
	Token        = apitypes.Token
	Event        = apitypes.Event
	ExportInfo   = apitypes.ExportInfo[Activation]
	Activation   = apitypes.Activation
	Offer        = apitypes.Offer
	ImportInfo   = apitypes.ImportInfo
)

// edited returns a deep copy of a stored value after edit has changed it.
func edited[T any](value T, edit func(*T) error) (result T, err error) {
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &result)
	}
	if err == nil {
		err = edit(&result)
	}
	return result, err
}

// invalid reports a bad field of a request.
func invalid(field string, err error) error {
	if known := fault.From(err); known.Code != fault.Internal {
		return fault.New(fault.InvalidRequest, "%s: %s", field, known.Hint)
	}
	return fault.New(fault.InvalidRequest, "%s: %v", field, err)
}

func notFound(what, name, owner string) error {
	return fault.New(fault.NotFound, "%s has no %s %.120q", owner, what, name)
}
