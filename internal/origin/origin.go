// Package origin says which web pages may call.
package origin

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// List holds the pages that may call. The zero value allows all.
type List struct {
	allowed []string
}

// wildcard stands after the scheme for any subdomain, however deep.
const wildcard = "://*."

// Parse reads origins such as https://app.example.com and https://*.example.com. An
// empty list allows every page, as does one that holds "*".
func Parse(list []string) (List, error) {
	var origins List
	for _, text := range list {
		origin, ok := canonicalOrigin(text)
		_, domain, isWild := strings.Cut(origin, wildcard)
		domain, _, _ = strings.Cut(domain, ":")
		switch {
		case text == "*":
		case !ok || strings.Contains(strings.Replace(origin, wildcard, "", 1), "*"):
			return List{}, fmt.Errorf(`the origin %q is neither "*" nor a scheme, host and optional port, such as https://app.example.com or https://*.example.com`, text)
		case isWild && !strings.Contains(strings.Trim(domain, "."), ".") && domain != "localhost":
			return List{}, fmt.Errorf("the origin %q would admit anyone's domain: put the * before your own, as in https://*.example.com", text)
		}
		origins.allowed = append(origins.allowed, origin)
	}
	if slices.Contains(list, "*") {
		return List{}, nil
	}
	return origins, nil
}

// Allows reports whether the request's page is listed. A request without an
// Origin is not from a browser, and passes. The origin "null" is on no list.
func (o List) Allows(r *http.Request) bool {
	sent := r.Header.Values("Origin")
	if len(o.allowed) == 0 || len(sent) == 0 {
		return true
	}
	origin, ok := canonicalOrigin(sent[0])
	return ok && len(sent) == 1 && slices.ContainsFunc(o.allowed, func(allowed string) bool { return matches(allowed, origin) })
}

func matches(allowed, origin string) bool {
	scheme, domain, isWild := strings.Cut(allowed, wildcard)
	if !isWild {
		return origin == allowed
	}
	host, hasScheme := strings.CutPrefix(origin, scheme+"://")
	subdomain, isBelow := strings.CutSuffix(host, "."+domain)
	return hasScheme && isBelow && subdomain != ""
}

func canonicalOrigin(text string) (string, bool) {
	text = strings.ToLower(strings.TrimSuffix(text, "/"))
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || text != u.Scheme+"://"+u.Host {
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
