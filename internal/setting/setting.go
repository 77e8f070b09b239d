// Package setting reads settings as people supply them, and keeps the secrets
// among them out of errors and logs. No error of its own quotes a value.
package setting

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/scopewire/scopewire/internal/textfile"
)

// Secret returns a secret without the white space around it, such as the line
// end that a Kubernetes secret keeps. It refuses one that no HTTP header can carry.
func Secret(value string) (string, error) {
	value = strings.TrimSpace(value)
	if strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		return "", errors.New("it holds a line break or a control character: give the secret alone, on one line")
	}
	return value, nil
}

// ReadSecret returns the secret that a file holds, as an editor saves it.
func ReadSecret(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, problem := textfile.Text(content)
	if problem != nil {
		return "", errors.New(problem.Message)
	}
	secret, err := Secret(string(text))
	if err == nil && secret == "" {
		err = errors.New("it is empty")
	}
	return secret, err
}

// List drops the white space around items, and the empty ones. It refuses a list
// of nothing else, since no list at all can mean that everything is allowed.
func List(items []string) ([]string, error) {
	var list []string
	for _, item := range items {
		item = strings.TrimSpace(item)
		if item != "" {
			list = append(list, item)
		}
	}
	if len(list) == 0 && len(items) > 0 {
		return nil, errors.New("the list has only empty items")
	}
	return list, nil
}

// HTTPURL reads an absolute http or https URL.
func HTTPURL(value string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(value))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("must look like http://127.0.0.1:8080 or https://example.com")
	}
	return u, nil
}

// CheckNATSURLs refuses a list of NATS URLs that the NATS client would quote in
// an error, or in which it would take part of a password for the host.
func CheckNATSURLs(urls []string) error {
	for i, text := range urls {
		if _, err := NATSURL(text); err != nil {
			return fmt.Errorf("URL %d of %d %w", i+1, len(urls), err)
		}
	}
	return nil
}

// NATSURL reads one such URL, whose scheme may be left out.
func NATSURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "nats://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("must look like nats://host:4222, with any user and password percent-encoded")
	}
	return u, nil
}

var reference = regexp.MustCompile(`\$\{[A-Za-z_]\w*(:?[-?+][^}]*)?\}|\$\([A-Za-z_]\w*\)|^\$[A-Z_]+$`)

// Unexpanded reports whether value still names a variable, as ${NAME}, $(NAME)
// or $NAME, that a shell, Compose or Kubernetes was meant to fill in.
func Unexpanded(value string) bool { return reference.MatchString(value) }

// UnexpandedWarning says what is wrong with a secret that is Unexpanded.
const UnexpandedWarning = "holds a reference such as ${NAME} that nothing has filled in, so that very text is the secret"
