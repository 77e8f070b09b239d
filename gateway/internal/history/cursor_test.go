package history

import "testing"

// Clients keep cursors across upgrades, so these bytes must not change.
func TestCursorsKeepTheirBytes(t *testing.T) {
	s := newSealer([]byte("cursors"))
	for want, p := range map[string]position{
		"1R3GwC3jOSCRHVcuG1A8beaguLI_uPpFuC8WcS772fvYShrxQbIprvWA": {created: 1_700_000_000_000_000_000, seq: 12345, outage: 67, at: 1_700_000_100, onMessage: true},
		"1OZRmws0HWIC9lnnXgdNGuc69FybkiFfsJM1NRzCIFGHpjsJ4v8dWp2c": {created: 1},
	} {
		if got := s.seal(acme, room, p); got != want {
			t.Errorf("%+v gives %s, want %s", p, got, want)
		}
		if got, ok := s.open(acme, room, p.created, want); !ok || got != p {
			t.Errorf("%s opens as %+v, %v", want, got, ok)
		}
	}
}
