package e2e

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

var resumeSeeds = flag.Int("resume-seeds", 6, "how many generated jobs to interrupt")

// generatedJob is a job over files that change between its runs. Each record is FILE:NUMBER.
type generatedJob struct {
	*rig
	random       *rand.Rand
	csv, zipped  bool
	records      map[string]int
	unterminated map[string]bool
}

// grow adds records to a file, which may be new. The last of them may get its line's end only with the next.
func (j *generatedJob) grow(name string, count int) {
	var text bytes.Buffer
	lineEnd := []string{"\n", "\r\n"}[j.random.IntN(2)]
	if _, exists := j.records[name]; !exists && j.csv {
		text.WriteString("\ufeffid,note" + lineEnd)
	}
	for i := range count {
		if i > 0 || j.unterminated[name] {
			text.WriteString(lineEnd)
		}
		j.records[name]++
		fmt.Fprintf(&text, "%s:%d", name, j.records[name])
		if j.csv {
			text.WriteString(",\"two\nlines\"")
		}
	}
	j.unterminated[name] = j.random.IntN(2) == 0
	if !j.unterminated[name] {
		text.WriteString(lineEnd)
	}
	if j.zipped {
		var member bytes.Buffer
		zipper := gzip.NewWriter(&member)
		send(j.t, zipper, text.String())
		must(j.t, zipper.Close())
		text = member
	}
	j.appendTo("in/"+name, text.String())
}

func (j *generatedJob) growAny(most int) {
	j.grow(string(rune('a'+j.random.IntN(8))), 1+j.random.IntN(most))
}

func (j *generatedJob) scenarioText(toStdout bool) string {
	scanner, mapping := "lines: {}", []string{"", "content()"}[j.random.IntN(2)]
	if j.csv {
		scanner, mapping = "csv: {}", "this.id"
	}
	if j.zipped {
		scanner = "decompress: {algorithm: gzip, into: {" + scanner + "}}"
	}
	source := `input: {file: {paths: ["in/*"], scanner: {` + scanner + `}}}`
	if mapping != "" {
		source += ", pipeline: {processors: [{mapping: 'root = " + mapping + "'}]}"
	}
	if toStdout {
		return throughTurnstile(bentoGear("source", source), stdoutSink)
	}
	return throughTurnstile(bentoGear("source", source), bentoGear("print", "output: {file: {path: out}}"))
}

// check wants each file's records in order, with no gap, and with no repeat unless a run was killed.
func (j *generatedJob) check(exact bool) {
	last := map[string]int{}
	for line := range strings.Lines(j.read("out")) {
		name, number, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		n, err := strconv.Atoi(number)
		if err != nil || n > last[name]+1 || (exact && n <= last[name]) {
			j.t.Fatalf("%q comes after record %d", line, last[name])
		}
		last[name] = max(last[name], n)
	}
	wantEqual(j.t, "the last record of each file", last, j.records)
}

func TestGeneratedJobsSurviveDrainsAndKills(t *testing.T) {
	t.Parallel()
	for seed := range *resumeSeeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			j := &generatedJob{rig: newRig(t), random: random, csv: seed&1 != 0, zipped: seed&2 != 0, records: map[string]int{}, unterminated: map[string]bool{}}
			must(t, os.Mkdir(j.path("in"), 0o700))
			for range 4 {
				j.growAny(400)
			}
			j.grow("z", 3*manyLines) // No run but the last gets to its end.
			scenario, kills := j.scenarioText(random.IntN(2) == 0), seed%3 == 2
			start := func(flags ...string) *process { return j.appendingTo("out", j.scenario(scenario, flags...)).start() }
			var endings []string
			for range 4 {
				before, tickets := strings.Count(j.read("out"), "\n"), 1+random.IntN(600)
				j.write("tickets", strings.Repeat(".", tickets))
				ending := []string{"drain", "deadline", "kill"}[random.IntN(map[bool]int{false: 2, true: 3}[kills])]
				run := start("--drain-timeout", map[bool]string{false: "1h", true: "300ms"}[ending == "deadline"])
				eventually(t, "some output", func() bool { return strings.Count(j.read("out"), "\n") > before || j.gear("turnstile").InFlight > 0 })
				j.awaitReady("print")
				if random.IntN(3) == 0 {
					j.kill("source")
				}
				endings = append(endings, ending)
				switch ending {
				case "drain":
					drainHeld(j.rig, run).wait(5)
					must(t, os.Remove(j.path("open")))
				case "deadline":
					stopHeld(j.rig, run).wait(5)
				case "kill":
					run.signal(syscall.SIGKILL).wait(-1)
				}
				for range random.IntN(3) {
					j.growAny(200)
				}
			}
			t.Log(endings)
			j.write("open", "")
			start().wait(0)
			j.check(!slices.Contains(endings, "kill"))
			j.wantNothingToResume()
		})
	}
}
