package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/scopewire/scopewire/accounts"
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
	doc.Title = http.StatusText(doc.Status)
	if doc.Detail == "" {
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
	pending, warnings := done.outcome.Pending, done.outcome.Warnings
	if answer == nil && len(pending) == 0 {
		// Programs expect 204 of a deletion, and that status can have no body.
		for _, warning := range warnings {
			w.Header().Add("Warning", "299 scopewire "+strconv.QuoteToASCII(warning))
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	body, err := marshal(answer)
	if err == nil && len(pending)+len(warnings) > 0 {
		body, err = withOutcome(body, done.outcome)
	}
	if err != nil {
		return fmt.Errorf("write the answer: %w", err)
	}
	status := http.StatusOK
	switch {
	case len(pending) > 0:
		status = http.StatusAccepted
	case done.outcome.Created:
		status = http.StatusCreated
	}
	writeBody(w, status, jsonType, body)
	return nil
}

// withOutcome adds the fields "pending" and "warnings" to a JSON object or null.
func withOutcome(object []byte, outcome accounts.Outcome) ([]byte, error) {
	more, err := marshal(outcome)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(object, &fields), json.Unmarshal(more, &fields)); err != nil {
		return nil, err
	}
	return marshal(fields)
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
