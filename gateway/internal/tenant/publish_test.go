package tenant

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/wire"
)

// A root's link can fail between the storing of a message and the sending of its copy.
func TestALostCopyOfAStoredMessageIsCounted(t *testing.T) {
	f := newFixture(t)
	tenant := f.acquire()
	p := &Publication{Message: message.Message{Address: "chat/general/messages", Payload: wire.Payload{Bytes: []byte("1")}}}
	f.must(tenant.Admit(&p.Message, time.Now()))
	f.roots.Cut()
	if tenant.Sync(t.Context()) == nil {
		t.Fatal("the link still works")
	}
	tenant.publishCopy(t.Context(), &p.Message)
	page := httptest.NewRecorder()
	f.set.Metrics.Handler().ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	if want := `scopewire_messages_dropped_total{reason="copy_lost"} 1`; !strings.Contains(page.Body.String(), want) {
		t.Errorf("the metrics lack %s", want)
	}
}
