package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scopewire/scopewire/internal/fault"
)

// fill takes all of a lane's room until the test ends.
func fill(t *testing.T, l *lane) {
	for l.parsing.TryAcquire(smallBody) {
		t.Cleanup(func() { l.parsing.Release(smallBody) })
	}
}

func TestRevocationPassesFullLanes(t *testing.T) {
	f := start(t)
	in := f.api.intake
	for _, l := range append(in.keyed[1:], in.keyless...) {
		fill(t, l)
	}
	f.want(200, admin, "POST /v1/roots/desk.acme/revoke", `{"actor": "alice"}`)

	// Every other kind of body waits, here for a caller that has already left.
	mux := http.NewServeMux()
	f.api.Public(mux)
	f.api.Admin(mux)
	left, leave := context.WithCancel(t.Context())
	leave()
	padded := "{}" + strings.Repeat(" ", smallBody)
	for _, c := range [][4]string{
		{"", "POST", "/v1/tokens/exchange", "{}"},
		{"unknown", "POST", "/v1/publish", "{}"},
		{"unknown", "POST", "/v1/publish", padded},
		{admin, "POST", "/v1/tokens", padded},
		{admin, "PATCH", "/v1/projects/desk/scopes/acme", padded},
		{admin, "PUT", "/v1/projects/desk", "{}"},
		{admin, "POST", "/v1/restore", padded + strings.Repeat(" ", maxBody)},
	} {
		request := httptest.NewRequestWithContext(left, c[1], c[2], strings.NewReader(c[3]))
		request.Header.Set("Authorization", "Bearer "+c[0])
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, request)
		if answer.Code != http.StatusTooManyRequests {
			t.Errorf("%s %s with %d bytes: got %d %s", c[1], c[2], len(c[3]), answer.Code, answer.Body)
		}
	}
	for _, l := range slices.Concat(in.keyed, in.keyless) {
		if l.shares.Len() > 0 {
			t.Errorf("%d shares are left over", l.shares.Len())
		}
	}
}

func TestStrangersDoNotHoldUpAKeyOfTheAuthFile(t *testing.T) {
	f := start(t)
	for _, l := range f.api.intake.keyless {
		fill(t, l)
	}
	f.want(200, "file-key", "POST /v1/publish", `{"messages": [{"appId": "chat", "roomId": "general", "topic": "messages", "data": 1}]}`)
}

func TestAProjectWithManyRootsLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIntake()
		for _, size := range []int64{tinyBody, smallBody, maxBody} {
			for i := range 60 {
				_, _ = in.enter(t.Context(), bodyOwner{name: fmt.Sprint("p.", i), project: "p"}, size, time.Second) // most wait in vain
			}
			if _, err := in.enter(t.Context(), bodyOwner{name: "q.a", project: "q"}, size, time.Second); err != nil {
				t.Errorf("another project's body of %d bytes: %v", size, err)
			}
		}
	})
}

func TestSlowSenderHoldsUpNoOtherOwner(t *testing.T) {
	f := start(t)
	mux := http.NewServeMux()
	f.api.Admin(mux)
	body, sender := io.Pipe()
	request := httptest.NewRequest(http.MethodPut, "/v1/projects/desk", body)
	request.Header.Set("Authorization", "Bearer "+f.key(`"project": "desk"`))
	answered := make(chan int)
	go func() {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, request)
		answered <- answer.Code
	}()
	padding := strings.Repeat(" ", maxBody)
	_, err := io.WriteString(sender, padding) // returns once the gateway has read it
	f.check(err)
	f.want(201, admin, "POST /v1/projects/import", document("other", "")+padding)
	_, err = io.WriteString(sender, document("desk", ""))
	f.check(errors.Join(err, sender.Close()))
	if status := <-answered; status != http.StatusOK {
		t.Errorf("the slow body got %d", status)
	}
}

func TestOwnerWaitsOnlyForItsOwnShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIntake()
		take := func(owner string, size int64) (func(), error) {
			return in.share(t.Context(), bodyOwner{name: owner}, size, time.Minute)
		}
		leave, _ := take("a", maxBackup)
		if _, err := take("a", maxBody+1); !errors.Is(err, fault.RateLimitExceeded) {
			t.Errorf("beyond its share: got %v", err)
		}
		for owner, size := range map[string]int64{"a": 1, "b": maxDocument} {
			if _, err := take(owner, size); err != nil {
				t.Errorf("%s with %d bytes: %v", owner, size, err)
			}
		}
		time.AfterFunc(time.Second, leave)
		if _, err := take("a", maxDocument); err != nil {
			t.Errorf("after its first body: %v", err)
		}
	})
}
