package accounts

import (
	"context"
	"slices"

	"github.com/scopewire/scopewire/internal/project"
)

func (r *roomRecord) name() string { return r.App + "/" + r.Room.Slug }

// edited returns the room as the last document or call left it.
func (r *roomRecord) edited() Room {
	room := r.Room
	if r.Suspended {
		room.Status = statusDisabled
	}
	return room
}

// current returns the room as it is in force.
func (r *roomRecord) current() Room {
	room := r.edited()
	if r.Private {
		room.Private = new(true)
	}
	return room
}

func (s *State) checkApp(slug, app string) error {
	p, err := s.project(slug)
	if err == nil && !slices.ContainsFunc(p.apps, func(a project.App) bool { return a.Slug == app }) {
		return notFound("app", app, "project "+slug)
	}
	return err
}

// Rooms lists an app's declared rooms.
func (s *State) Rooms(slug, app string, page Page) (List[Room], error) {
	if err := s.checkApp(slug, app); err != nil {
		return List[Room]{}, err
	}
	return list(s, page, func(r *roomRecord) (Room, bool) { return r.current(), true }, kindRoom, slug, app), nil
}

// Room looks one declared room up.
func (s *State) Room(slug, app, room string) (Room, error) {
	if err := s.checkApp(slug, app); err != nil {
		return Room{}, err
	}
	if r := get[roomRecord](s, kindRoom, slug, app, room); r != nil {
		return r.current(), nil
	}
	return Room{}, notFound("room", room, "app "+app)
}

// PutRoom creates or replaces a room. One that is marked private stays so, unless
// Private is false.
func (s *Store) PutRoom(ctx context.Context, slug, app string, room Room) (Outcome, error) {
	if err := room.Check(); err != nil {
		return Outcome{}, err
	}
	event, created := projectEvent("", slug, app+"/"+room.Slug), false
	outcome, err := s.change(ctx, event, func(t *tx) error {
		if err := t.checkApp(slug, app); err != nil {
			return err
		}
		old := get[roomRecord](t.State, kindRoom, slug, app, room.Slug)
		if created = old == nil; created {
			old = &roomRecord{}
		}
		wasActive, isActive := old.current().Status != statusDisabled, room.Status != statusDisabled
		event.Action = "room." + verb(created, wasActive, isActive)
		t.putRoom(slug, app, room, old.after(wasActive, isActive))
		return nil
	})
	outcome.Created = created
	return outcome, err
}

// DeleteRoom deletes a room's record, and with it the grants that the rules gave there.
func (s *Store) DeleteRoom(ctx context.Context, slug, app, room string) (Outcome, error) {
	return s.change(ctx, projectEvent("room.delete", slug, app+"/"+room), func(t *tx) error {
		if _, err := t.Room(slug, app, room); err != nil {
			return err
		}
		t.warnIfDeclared("room", kindRoom, slug, app, room)
		t.deleteRoom(key(kindRoom, slug, app, room))
		return nil
	})
}
