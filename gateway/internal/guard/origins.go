package guard

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Origins lists the pages that may call the gateway. The zero value allows all.
type Origins struct {
	allowed []string
}

// ParseOrigins reads origins such as https://app.example.com. An empty list
// allows every page, as does one that holds "*".
func ParseOrigins(list []string) (Origins, error) {
	var origins Origins
	for _, text := range list {
		origin, ok := canonicalOrigin(text)
		if !ok && text != "*" {
			return Origins{}, fmt.Errorf(`the origin %q is neither "*" nor a scheme, host and optional port, such as https://app.example.com`, text)
		}
		origins.allowed = append(origins.allowed, origin)
	}
	if slices.Contains(list, "*") {
		return Origins{}, nil
	}
	return origins, nil
}

// Allows reports whether the request's page is listed. A request without an
// Origin is not from a browser, and passes. The origin "null" is on no list.
func (o Origins) Allows(r *http.Request) bool {
	sent := r.Header.Values("Origin")
	if len(o.allowed) == 0 || len(sent) == 0 {
		return true
	}
	origin, ok := canonicalOrigin(sent[0])
	return ok && len(sent) == 1 && slices.Contains(o.allowed, origin)
}

func canonicalOrigin(text string) (string, bool) {
	text = strings.ToLower(strings.TrimSuffix(text, "/"))
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || text != u.Scheme+"://"+u.Host || strings.Contains(text, "*") {
		return "", false
	}
	switch u.Scheme {
	case "http":
		text = strings.TrimSuffix(text, ":80")
	case "https":
		text = strings.TrimSuffix(text, ":443")
	}
	return text, true
}
