package accounts

import (
	"github.com/scopewire/scopewire/internal/control/state"
)

// This package's types are defined from the inner packages' rather than being their
// aliases, because apidiff takes a type that has become an alias for a break. These
// functions convert.

func toProjectInfo(v state.ProjectInfo) ProjectInfo    { return ProjectInfo(v) }
func toScopeInfo(v state.ScopeInfo) ScopeInfo          { return ScopeInfo(v) }
func toRemovedScope(v state.RemovedScope) RemovedScope { return RemovedScope(v) }
func toActorInfo(v state.ActorInfo) ActorInfo          { return ActorInfo(v) }
func toActorToken(v state.ActorToken) ActorToken       { return ActorToken(v) }
func toSigningKey(v state.SigningKey) SigningKey       { return SigningKey(v) }
func toKey(v state.Key) Key                            { return Key(v) }
func toActivation(v state.Activation) Activation       { return Activation(v) }
func toOffer(v state.Offer) Offer                      { return Offer(v) }
func toImportInfo(v state.ImportInfo) ImportInfo       { return ImportInfo(v) }
func toChange(v state.Change) Change                   { return Change(v) }
func toEvent(v state.Event) Event                      { return Event(v) }

func toExportInfo(v state.ExportInfo) ExportInfo {
	info := ExportInfo{Export: v.Export, Status: v.Status}
	if v.Activations != nil {
		info.Activations = toSlice(v.Activations, toActivation)
	}
	return info
}

func toApplied(v *state.Applied) *Applied {
	return &Applied{
		ProjectID: v.ProjectID, Actors: toSlice(v.Actors, toActorToken), SigningKeys: toSlice(v.SigningKeys, toSigningKey),
		Changes: toSlice(v.Changes, toChange), Skipped: v.Skipped,
	}
}

// toSlice never returns nil, so an empty list is [] in JSON.
func toSlice[V, T any](values []V, to func(V) T) []T {
	items := make([]T, len(values))
	for i, v := range values {
		items[i] = to(v)
	}
	return items
}

func toList[V, T any](list state.List[V], to func(V) T) List[T] {
	return List[T]{Items: toSlice(list.Items, to), Next: list.Next}
}
