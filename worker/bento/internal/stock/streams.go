package stock

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// forever is for the engine's timeouts. The supervisor judges what is a hang.
const forever = "87600h"

// stream is one part, running.
type stream struct {
	engine *Engine
	id     string
	part   rewrite.Part
	// own matches the start of the engine's paths to what the user wrote.
	own *regexp.Regexp
	// cased maps the paths that Bento gives to a part's processors to their whole ones, or to "" where several share one.
	cased map[string]string
}

var (
	streamID = regexp.MustCompile(`gearbox_\d+`)
	// listPath matches the engine's path to a part's processors, up to the index.
	listPath   = regexp.MustCompile(`^pipeline\.processors\.(?:[23]|1\.for_each\.0\.switch` + benthos.FirstCase + `\.processors\.3)\.processors\.`)
	inputPath  = regexp.MustCompile(`^input$`)
	outputPath = regexp.MustCompile(`^output(?:\.fallback\.0)?$`)
)

func (e *Engine) newStream(part rewrite.Part, own *regexp.Regexp) *stream {
	s := &stream{engine: e, id: fmt.Sprint("gearbox_", e.lastID.Add(1)), part: part, own: own, cased: map[string]string{}}
	if own == listPath {
		for _, c := range tree.Flatten(tree.Find(part.Node, part.Path, "*"), tree.Processors) {
			short := part.Path + benthos.WithoutCases(strings.TrimPrefix(c.Path, part.Path))
			if _, shared := s.cased[short]; shared {
				c.Path = ""
			}
			s.cased[short] = c.Path
		}
	}
	e.streams.Store(s.id, s)
	return s
}

func (s *stream) create(root object) error {
	text, err := render(root)
	if err != nil {
		return err
	}
	if err = s.engine.configure("/streams/"+s.id, text); err == nil {
		return nil
	}
	return errors.New(benthos.MovePaths(err.Error(), func(path string) string {
		path, _ = s.engine.place(s.id, path)
		return path
	}))
}

// Stop ends the stream once all that it has taken is acknowledged.
func (s *stream) Stop() {
	s.engine.call(http.MethodDelete, "/streams/"+s.id, nil)
	s.engine.streams.Delete(s.id)
}

// ID is what Engine.Unconnected knows it by.
func (s *stream) ID() string { return s.id }

// post sends an archive through the stream. An error is the stream's refusal.
func (s *stream) post(archive []byte) ([]byte, error) {
	status, reply := s.engine.call(http.MethodPost, "/"+s.id+"/post", archive)
	if status == http.StatusBadGateway {
		return nil, errors.New(strings.TrimSpace(string(reply)))
	} else if status != http.StatusOK {
		s.engine.abandon(fmt.Errorf("it answered %d", status))
	}
	return reply, nil
}

// place turns one of the engine's paths into one of the gear's stream. It is not exact for a step of ours.
func (e *Engine) place(id, path string) (_ string, exact bool) {
	path = strings.TrimPrefix(path, "root.")
	found, known := e.streams.Load(id)
	if section, _, _ := strings.Cut(path, "."); strings.HasSuffix(section, "_resources") {
		return path, true
	} else if !known {
		return "", false
	}
	s := found.(*stream)
	if s.own == listPath && listPath.MatchString(path) {
		path = listPath.ReplaceAllLiteralString(path, s.part.Path+".")
		return cmp.Or(s.cased[path], path), true
	}
	return s.part.Path, s.own.MatchString(path)
}

var (
	server    = object{"http_server": object{"path": "/post", "ws_path": "", "timeout": forever}}
	unarchive = object{"unarchive": object{"format": "binary"}}
	archive   = object{"archive": object{"format": "binary"}}
)

func mapping(text string) object { return object{"mapping": text} }

// Form is how much of each message a stage is given. The less, the quicker.
type Form int

// The forms. All but Whole are for mappings that cannot tell one batch from
// another, see no errors and name each key that they use; those take RunFlat.
const (
	Whole Form = iota
	// Bodies go with no metadata.
	Bodies
	// MetaOut has metadata go there, and MetaBack has it come back too.
	MetaOut
	MetaBack
)

// Stage is a list of processors.
type Stage struct {
	*stream
	Form Form
	// filters is set if fewer messages may come back than went.
	filters bool
}

// NewStage starts a list of processors, which works on threads requests at once. filters says whether it may drop a message.
func (e *Engine) NewStage(part rewrite.Part, form Form, filters bool, threads int) (*Stage, error) {
	s := &Stage{stream: e.newStream(part, listPath), Form: form, filters: filters}
	rewrite.Translate(part.Node, listPath.String(), part.Path)
	rewrite.MarkLogs(part.Node, spoken)
	return s, s.create(object{
		"input": server, "pipeline": object{"threads": threads, "processors": s.around(object{"processors": part.Node})},
		"output": object{"sync_response": object{}},
	})
}

// around returns the processors that make a reply of a request. listPath knows where the user's stand among them.
func (s *Stage) around(users object) []any {
	if s.Form == Whole {
		// Each batch goes through by itself. The empty part after it passes by, and so marks the end of its results.
		batch := object{"check": "content().length() > 0", "processors": []any{unarchive, mapping(markFailed), mapping(unpack), users, mapping(pack)}}
		return []any{unarchive, object{"for_each": []any{object{"switch": []any{batch}}}}, archive}
	}
	var before []string
	if s.Form != Bodies {
		before = append(before, giveHead)
	}
	if s.filters {
		before = append(before, number)
	}
	processors := []any{mapping(takeHeads), unarchive}
	if before != nil {
		processors = append(processors, mapping(strings.Join(before, "\n")))
	}
	return append(processors, users, digest(s.filters, s.Form == MetaBack), archive)
}

// RunFlat returns what is left of messages, each with the index that it came of.
func (s *Stage) RunFlat(messages []Message) ([]Message, error) {
	n, size := len(messages), 4
	for i := range messages {
		size += 4 + len(messages[i].Body)
	}
	request := slices.Grow(appendHeads(nil, messages), size)
	reply, err := s.post(appendArchive(request, n, func(buf []byte, i int) []byte { return append(buf, messages[i].Body...) }))
	if err != nil {
		return nil, err
	}
	results, err := parseDigested(reply)
	if err != nil || (!s.filters && len(results) != n) || slices.ContainsFunc(results, func(m Message) bool { return m.Index >= n }) {
		s.engine.abandon(errGarbled)
	}
	return results, nil
}

// Run takes batches through, one after another, and returns the batches that came of each.
func (s *Stage) Run(batches [][]Message) ([][][]Message, error) {
	reply, err := s.post(appendArchive(nil, 2*len(batches), func(buf []byte, i int) []byte {
		if i%2 == 1 {
			return buf
		}
		return appendBatch(buf, batches[i/2], spoiltByJSON)
	}))
	if err != nil {
		return nil, err
	}
	results, err := parseResults(reply)
	if err != nil || len(results) != len(batches) {
		s.engine.abandon(errGarbled)
	}
	return results, nil
}

func parseResults(reply []byte) (results [][][]Message, err error) {
	parts, err := splitArchive(reply)
	var made [][]Message
	for _, part := range parts {
		if len(part) == 0 {
			results, made = append(results, made), nil
			continue
		}
		m, err := parseMessage(part)
		if err != nil {
			return nil, err
		}
		if m.Index == 0 || made == nil {
			made = append(made, nil)
		}
		made[len(made)-1] = append(made[len(made)-1], m)
	}
	return results, err
}

// Place returns the path in the gear's stream of the processor that a failure names.
func (s *stream) Place(failure *Failure) string {
	if failure.Path == "" {
		return s.part.Path
	}
	path, _ := s.engine.place(s.id, failure.Path)
	return path
}
