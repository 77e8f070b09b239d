package client_test

import (
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// Many tests only wait for a token to expire, so more can overlap than there are processors.
func TestMain(m *testing.M) { suite.Main(m, 6) }
