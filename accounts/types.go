package accounts

import (
	"encoding/json"

	"github.com/scopewire/scopewire/internal/project"
)

// The parts of a project document. docs/projects.md describes their fields.
type (
	// Document is a whole project.
	Document = project.Document
	// Scope is one tenant.
	Scope = project.Scope
	// Limits bounds a root.
	Limits = project.Limits
	// Actor is a declared user, device or service.
	Actor = project.Actor
	// AppAccess sets an actor's rights in an app's public rooms.
	AppAccess = project.AppAccess
	// RoomAccess sets an actor's rights in one room.
	RoomAccess = project.RoomAccess
	// Room is the second segment of an address.
	Room = project.Room
	// TypeGrant opens a room to every actor of a type.
	TypeGrant = project.TypeGrant
	// Export offers an address to other roots.
	Export = project.Export
	// Import accepts an export.
	Import = project.Import
	// Collector copies every scope's traffic on an address into one root.
	Collector = project.Collector
)

// ParseDocument reads a project document in JSON or YAML. Its error lists every
// problem with its place.
func ParseDocument(data []byte) (*Document, error) { return project.Parse(data) }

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
