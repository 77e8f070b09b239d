package fanout

// maxEncodings keeps the search in Get short, since clients choose how many ways
// there are to spell one event.
const maxEncodings = 16

// Cache holds the encodings of one event, so that clients who want the same bytes
// share them. The zero value is ready, for one goroutine at a time.
type Cache struct {
	encodings []encoding
	first     [1]encoding // backs encodings in the usual case of just one
}

type encoding struct {
	key  any
	data []byte
}

// Get returns what was put under an equal key, or nil. As with the keys of a
// context, each door uses a type of its own.
func (c *Cache) Get(key any) []byte {
	for i := range c.encodings {
		if c.encodings[i].key == key {
			return c.encodings[i].data
		}
	}
	return nil
}

// Put keeps data, which must not change afterwards, unless the cache is full.
func (c *Cache) Put(key any, data []byte) {
	if c.encodings == nil {
		c.encodings = c.first[:0]
	}
	if len(c.encodings) < maxEncodings {
		c.encodings = append(c.encodings, encoding{key, data})
	}
}
