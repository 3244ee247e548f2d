package shape

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/chaos/programs"
	"github.com/gearbox-project/gearbox/chaos/promise"
)

// The files that a scenario writes.
const (
	SinkFile   = "out.jsonl"
	SecondFile = "second.jsonl"
	ErrorFile  = "errors.jsonl"
)

const firstTrail = "in"

// Line returns a message as it is offered, with that many bytes of padding.
func Line(id, padding int) []byte {
	name := strconv.Itoa(id)
	text, _ := json.Marshal(promise.Record{ID: name, Pad: strings.Repeat("x", padding), Secret: promise.SecretMark + name, Trail: firstTrail})
	return append(text, '\n')
}

// Lines returns the messages from one id up to another.
func Lines(first, end int) (lines [][]byte) {
	for id := first; id < end; id++ {
		lines = append(lines, Line(id, 0))
	}
	return lines
}

// Files returns what the scenario needs in its directory, by name.
func (s Shape) Files() map[string][]byte {
	files := map[string][]byte{}
	if write := find(inputs, s.Input).files; write != nil {
		files = write(Lines(0, s.Messages))
	}
	files["command.sh"] = programs.Script
	return files
}

// The writers below write to memory, which cannot fail.

func asLines(lines [][]byte) map[string][]byte {
	return map[string][]byte{"in.jsonl": bytes.Join(lines, nil)}
}

func asTwoFiles(lines [][]byte) map[string][]byte {
	half := len(lines) / 2
	return map[string][]byte{"in-1.jsonl": bytes.Join(lines[:half], nil), "in-2.jsonl": bytes.Join(lines[half:], nil)}
}

func asFileEach(lines [][]byte) map[string][]byte {
	files := map[string][]byte{}
	for id, line := range lines {
		files[fmt.Sprintf("in-%04d.json", id)] = bytes.TrimSpace(line)
	}
	return files
}

func asGzip(lines [][]byte) map[string][]byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(bytes.Join(lines, nil))
	_ = writer.Close()
	return map[string][]byte{"in.gz": packed.Bytes()}
}

func asTar(lines [][]byte) map[string][]byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for id, line := range lines {
		_ = writer.WriteHeader(&tar.Header{Name: strconv.Itoa(id), Size: int64(len(line) - 1)})
		_, _ = writer.Write(bytes.TrimSpace(line))
	}
	_ = writer.Close()
	return map[string][]byte{"in.tar": packed.Bytes()}
}

func asCSV(lines [][]byte) map[string][]byte {
	text := []byte("id,secret,trail\n")
	records, _ := promise.Records(string(bytes.Join(lines, nil)))
	for _, r := range records {
		text = fmt.Appendf(text, "%s,%s,%s\n", r.ID, r.Secret, r.Trail)
	}
	return map[string][]byte{"in.csv": text}
}
