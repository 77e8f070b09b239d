package client

import (
	"encoding/json"
	"errors"
	"testing"
)

func TestRawDataMustBeUTF8(t *testing.T) {
	if _, err := pack(json.RawMessage("\"\xff\"")); !errors.Is(err, ErrInvalidRequest) {
		t.Errorf("got %v", err)
	}
}
