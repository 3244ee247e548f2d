package benthos_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

func TestARefusedStatusIsFoundInAClientsError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "private", http.StatusTeapot) }))
	defer server.Close()
	err := process(t, open(t, `{}`, slog.DiscardHandler), `[{http: {retries: 0, url: '`+server.URL+`'}}]`).GetError()
	if found := regexp.MustCompile(benthos.RefusedStatus).FindString(err.Error()); !strings.HasSuffix(found, "(418)") {
		t.Errorf("found %q in %q", found, err)
	}
}

func TestWhatAScannerQuotesIsCutOff(t *testing.T) {
	conf := must(service.NewConfigSpec().Field(service.NewScannerField("s")).ParseYAML(`s: {json_documents: {}}`, nil))
	ignore := func(context.Context, error) error { return nil }
	scanner := must(must(conf.FieldScanner("s")).Create(io.NopCloser(strings.NewReader("~")), ignore, service.NewScannerSourceDetails()))
	_, _, err := scanner.NextBatch(t.Context())
	if cut := benthos.WithoutQuotedInput(err).Error(); !strings.Contains(err.Error(), "~") || strings.Contains(cut, "~") || cut == "" {
		t.Errorf("%q was cut to %q", err, cut)
	}
	_, err = os.Open(t.TempDir() + "/a 'b'")
	if cut := benthos.WithoutQuotedInput(err); cut.Error() != err.Error() {
		t.Errorf("%q was cut to %q", err, cut)
	}
}
