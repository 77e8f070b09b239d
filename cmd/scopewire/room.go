package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/scopewire/scopewire/client"
)

type roomCommand struct {
	controlFlags
	List   roomList   `cmd:"" help:"List an app's declared rooms."`
	Get    roomGet    `cmd:"" help:"Show a room."`
	Create roomCreate `cmd:"" help:"Create a room, unless it exists."`
	Put    roomPut    `cmd:"" help:"Create or replace a room."`
	Delete roomDelete `cmd:"" help:"Delete a room."`
}

type appArgs struct {
	projectArg
	App string `arg:"" help:"The app's slug."`
}

type roomArgs struct {
	appArgs
	Room string `arg:"" help:"The room's slug."`
}

type (
	roomList   struct{ appArgs }
	roomGet    struct{ roomArgs }
	roomCreate struct{ roomPut }
	roomDelete struct{ roomArgs }
	roomPut    struct {
		roomArgs
		Name    string   `help:"A name for people. The default is the slug."`
		Topics  []string `placeholder:"TOPIC" help:"The room's topics."`
		Private *bool    `negatable:"" help:"Close the room even when no grant names it. A room that is closed stays so until --no-private."`
		File    string   `placeholder:"FILE" help:"The room in JSON or YAML, or - for standard input. Flags win over it."`
	}
)

func (c *control) rooms() table[client.Room] {
	return table[client.Room]{c, "ROOM\tNAME\tSTATUS\tTOPICS", func(r client.Room) []string {
		return []string{r.Slug, r.Name, cmp.Or(r.Status, "active"), strings.Join(r.Topics, ",")}
	}}
}

func (r *roomList) Run(ctx context.Context, c *control) error {
	return c.rooms().all(func(page client.Page) (client.List[client.Room], error) {
		return c.api.Rooms(ctx, r.Project, r.App, page)
	})
}

func (r *roomGet) Run(ctx context.Context, c *control) error {
	return c.rooms().one(c.api.Room(ctx, r.Project, r.App, r.Room))
}

func (r *roomCreate) Run(ctx context.Context, c *control) error {
	_, err := c.api.Room(ctx, r.Project, r.App, r.Room)
	if err := absent("room", err); err != nil {
		return err
	}
	return r.roomPut.Run(ctx, c)
}

func (r *roomPut) Run(ctx context.Context, c *control) error {
	var file struct {
		client.Room
		Slug string `json:"slug,omitzero"`
		Name string `json:"name,omitzero"`
	}
	if err := c.decodeFile(r.File, &file); err != nil {
		return err
	}
	if err := sameName("slug", file.Slug, r.Room); err != nil {
		return err
	}
	room := file.Room
	room.Slug, room.Name = r.Room, cmp.Or(r.Name, file.Name, r.Room)
	room.Private = cmp.Or(r.Private, room.Private)
	if len(r.Topics) > 0 {
		room.Topics = r.Topics
	}
	return c.rooms().change(c.api.PutRoom(ctx, r.Project, r.App, room))
}

func (r *roomDelete) Run(ctx context.Context, c *control) error {
	return c.done("Deleted room %s/%s.", r.App, r.Room)(c.api.DeleteRoom(ctx, r.Project, r.App, r.Room))
}
