package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/scopewire/scopewire/internal/fault"
)

const (
	jsonType    = "application/json"
	problemType = "application/problem+json"
)

// problemDocument is an error as RFC 9457 spells it.
type problemDocument struct {
	Title    string          `json:"title"`
	Status   int             `json:"status"`
	Code     fault.Code      `json:"code" doc:"Stable: branch on this."`
	Detail   string          `json:"detail" doc:"The cause, and what to do."`
	Problems []fault.Problem `json:"problems,omitzero"`
}

// invalid blames a field of the request for an error that was written for clients.
func invalid(field string, err error) error {
	hint := err.Error()
	if known, ok := errors.AsType[*fault.Error](err); ok {
		hint = known.Hint
	}
	return fault.New(fault.InvalidRequest, "%s: %s", field, hint)
}

func writeProblem(w http.ResponseWriter, err *fault.Error) {
	doc := problemDocument{Status: err.Code.Status(), Code: err.Code, Detail: err.Hint, Problems: err.Problems}
	if doc.Title = http.StatusText(doc.Status); doc.Detail == "" {
		doc.Detail = doc.Title
	}
	body, _ := marshal(doc) // strings and numbers always marshal
	writeBody(w, doc.Status, problemType, body)
}

func writeAnswer(w http.ResponseWriter, answer any) error {
	done, isChange := answer.(change)
	switch {
	case isChange:
		answer = done.value
	case answer == written{}:
		return nil
	}
	pending := done.outcome.Pending
	if answer == nil && len(pending) == 0 {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	body, err := marshal(answer)
	status := http.StatusOK
	if done.outcome.Created {
		status = http.StatusCreated
	}
	if err == nil && len(pending) > 0 {
		status = http.StatusAccepted
		body, err = withPending(body, pending)
	}
	if err != nil {
		return fmt.Errorf("write the answer: %w", err)
	}
	writeBody(w, status, jsonType, body)
	return nil
}

// withPending adds the field "pending" to a JSON object or null.
func withPending(object []byte, pending []string) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(object, &fields); err != nil {
		return nil, err
	}
	all := map[string]any{}
	for name, value := range fields {
		all[name] = value
	}
	all["pending"] = pending
	return marshal(all)
}

func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	out := json.NewEncoder(&text)
	out.SetEscapeHTML(false)
	err := out.Encode(value)
	return text.Bytes(), err
}

func writeBody(w http.ResponseWriter, status int, contentType string, body []byte) {
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	switch status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only when the caller has left
}
