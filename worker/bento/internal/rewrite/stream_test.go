package rewrite

import (
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func TestDryRunListensNowhere(t *testing.T) {
	const server = `{http_server: {address: "127.0.0.1:4321"}}`
	for _, text := range []string{
		"input: " + server,
		"input: {broker: {inputs: [" + server + "]}}",
		"input: {dynamic: {inputs: {web: " + server + "}}}",
		"input: {dynamic: {inputs: {web: {broker: {inputs: [" + server + "]}}}}}",
		"output: {dynamic: {outputs: {web: " + server + "}}}",
	} {
		root, err := tree.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		stream, err := tree.Render(ForDryRun(analyse.New(analyse.Tidy(root), analyse.Gear{Name: "g"})).Root)
		if err != nil || strings.Contains(stream, "4321") {
			t.Errorf("%s gives %v and\n%s", text, err, stream)
		}
	}
}
