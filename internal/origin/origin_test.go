package origin

import (
	"net/http"
	"testing"
)

func TestOrigins(t *testing.T) {
	listed, err := Parse([]string{"https://App.test:443/", "http://localhost:3000", "https://*.Desk.test", "http://*.localhost:5173", "capacitor://localhost"})
	if err != nil {
		t.Fatal(err)
	}
	all, _ := Parse([]string{"https://app.test", "*"})
	if !listed.Allows(&http.Request{}) {
		t.Error("a request without an Origin was refused")
	}
	for origin, want := range map[string]bool{
		"https://app.test": true, "http://localhost:3000": true,
		"null": false, "": false, "http://app.test": false, "https://app.test.other.test": false,
		"https://app.test:8443": false, "http://localhost": false, "https://app.test@other.test": false,
		"https://acme.desk.test": true, "https://eu.acme.desk.test:443": true, "http://acme.localhost:5173": true, "capacitor://localhost": true,
		"https://desk.test": false, "https://.desk.test": false, "https://mydesk.test": false, "http://acme.desk.test": false,
		"https://acme.desk.test:8443": false, "https://acme.desk.test.other.test": false, "https://other.test/.desk.test": false,
		"https://other.test#.desk.test": false, "http://acme.localhost": false, "ionic://localhost": false,
	} {
		r := &http.Request{Header: http.Header{"Origin": {origin}}}
		if listed.Allows(r) != want || !all.Allows(r) || !(List{}).Allows(r) {
			t.Errorf("%q: the list must say %v, and * and no list true", origin, want)
		}
	}
	for _, bad := range []string{"null", "app.test", "https://*", "https://*.test", "https://*.test.:8443", "https://a*.app.test", "https://*.*.app.test", "*.app.test", "https://app.test/path", ""} {
		if _, err := Parse([]string{bad}); err == nil {
			t.Errorf("%q passed for an origin", bad)
		}
	}
}
