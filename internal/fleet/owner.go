package fleet

// Owner lets a public type hand its Fleet to this module's other packages without
// exporting a name: accounts.Store embeds one, and the gateway calls Of(store).
type Owner struct{ fleet *Fleet }

// Owner returns the value to embed.
func (f *Fleet) Owner() Owner { return Owner{f} }

func (o Owner) owned() *Fleet { return o.fleet }

// Of returns the Fleet of a value that embeds an Owner.
func Of(owner interface{ owned() *Fleet }) *Fleet { return owner.owned() }
