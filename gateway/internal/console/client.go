// Package console serves what the gateway has for browsers: the JavaScript
// client and the operator's console.
package console

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/scopewire/scopewire/client/js"
)

// MountClient serves the JavaScript client at /client.js, to any page.
func MountClient(mux *http.ServeMux) {
	tag := fmt.Sprintf(`"%x"`, sha256.Sum256(js.Source))
	mux.HandleFunc("GET /client.js", func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Type", "text/javascript; charset=utf-8")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Access-Control-Allow-Origin", "*") // a module is fetched with CORS
		h.Set("Cache-Control", "no-cache")
		h.Set("ETag", tag)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(js.Source))
	})
}
