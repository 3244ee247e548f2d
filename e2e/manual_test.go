package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// This file holds the README and the manual to what they say.

func pages(t *testing.T) []string {
	paths, err := filepath.Glob("../docs/*.md")
	must(t, err)
	return append(paths, "../README.md")
}

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// blocks returns a page's code blocks in one language.
func blocks(t *testing.T, path, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(readPage(t, path), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestGettingStartedPrintsWhatItShows(t *testing.T) {
	needs(t, "sh", "sed", "grep")
	r := newRig(t)
	// Its runs would take the default HTTP address, which no test may.
	const prelude = `gearbox() { if [ "$1" = run ]; then command gearbox "$@" --http off; else command gearbox "$@"; fi; }; `
	for _, step := range strings.Split("\n"+strings.Join(blocks(t, "../docs/getting-started.md", "console"), ""), "\n$ ")[1:] {
		command, shown, _ := strings.Cut(step, "\n")
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(shown)), "…", ".*")
		if got := strings.TrimSpace(r.shell(prelude + command).run(0).stdout.String()); !regexp.MustCompile(`^` + pattern + `$`).MatchString(got) {
			t.Fatalf("%s printed\n%s\nand the page shows\n%s", command, got, shown)
		}
	}
}

func TestReadmeScriptSurvivesAKillAndHasItsDeadLetterReplayed(t *testing.T) {
	needs(t, "python3")
	r := newRig(t)
	var mu sync.Mutex
	var received []string
	release := make(chan struct{})
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		select {
		case <-release:
		case <-request.Context().Done():
			return
		}
		mu.Lock()
		defer mu.Unlock()
		received = append(received, string(body))
	}))
	t.Cleanup(endpoint.Close)
	distinct := func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(slices.Compact(slices.Sorted(slices.Values(received))))
	}

	const orders = 2000
	var file strings.Builder
	for id := range orders {
		fmt.Fprintf(&file, `{"id":%d,"amount":%d}`+"\n", id, id)
	}
	r.write("orders.jsonl", file.String()+`{"id":"no amount"}`+"\n")
	script, scenario := blocks(t, "../README.md", "python")[0], blocks(t, "../README.md", "yaml")[0]
	r.write("score.py", script)
	r.env = append(r.env, "ORDERS_URL="+endpoint.URL)

	run := r.scenario(scenario).start()
	r.await("score", "some orders scored", func(g supervisor.GearStatus) bool { return g.Out > 0 })
	r.kill("score")
	close(release)
	run.wait(3)
	if letters := r.letters(); distinct() != orders || len(letters) != 1 {
		t.Fatalf("%d orders arrived, and the dead letters are %+v", distinct(), letters)
	}
	wantContains(t, "dlq show", r.command("dlq", "show").run(0).stdout.String(), "KeyError", `{"id":"no amount"}`)

	r.write("score.py", strings.Replace(script, `order["amount"]`, `order.get("amount", 0)`, 1))
	r.write("orders.jsonl", "")
	r.command("dlq", "replay").run(0)
	r.scenario(scenario).run(0)
	if letters := r.letters(); distinct() != orders+1 || len(letters) != 0 {
		t.Fatalf("after the replay %d orders have arrived, and the dead letters are %+v", distinct(), letters)
	}
}

func TestManualScenariosPassTheCheck(t *testing.T) {
	r := newRig(t)
	// The pages name programs and files that only their readers have.
	absent := regexp.MustCompile(`^(hint|warning): |is not in PATH|does not exist|no such file`)
	for _, page := range pages(t) {
		for _, block := range blocks(t, page, "yaml") {
			if !regexp.MustCompile(`(?m)^gears:`).MatchString(block) {
				continue
			}
			check := r.shell("gearbox check " + r.write("scenario.yaml", block) + " 2>&1 >/dev/null || true").run(0)
			for line := range strings.Lines(check.stdout.String()) {
				if !absent.MatchString(line) {
					t.Errorf("%s: %s", page, line)
				}
			}
		}
	}
}

func TestManualCommandsHaveTheFlagsThatTheyUse(t *testing.T) {
	needs(t, "sh")
	r := newRig(t)
	command := regexp.MustCompile(`(?m)(?:^|^\$ |\| )gearbox ((?:'[^'\n]*'|[^'|<>&;#\\\n])*)`)
	for _, page := range pages(t) {
		for _, match := range command.FindAllStringSubmatch(strings.Join(slices.Concat(blocks(t, page, "sh"), blocks(t, page, "console")), ""), -1) {
			ours, theirs, _ := strings.Cut(match[1], " -- ")
			if strings.Contains(ours, "[") || strings.Contains(ours, "$(") {
				continue // A synopsis, or a command inside another.
			}
			// With --help the flags are parsed, and nothing is run.
			r.shell("gearbox " + ours + " --help -- " + theirs).run(0)
		}
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	readme := readPage(t, "../README.md")
	for _, page := range pages(t) {
		if name := filepath.Base(page); name != "README.md" && !strings.Contains(readme, "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchors(readPage(t, target)), link[2]) {
				t.Errorf("%s: %s has no heading %s", page, target, link[2])
			}
		}
	}
}

func anchors(page string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(words, " ", "-"))
	}
	return found
}
