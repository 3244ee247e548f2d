// Package gotemplate is the template processor, which fills a Go template from a message's document.
package gotemplate

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/convert"
)

// Register adds the processor. A result may have limit bytes.
func Register(env *service.Environment, mappings *bloblang.Environment, limit int) error {
	fromFile := func() *service.ConfigField { return service.NewBoolField("from_file").Default(false) }
	spec := service.NewConfigSpec().Fields(
		service.NewStringField("text").Default(""), fromFile(),
		service.NewStringMapField("functions").Default(map[string]any{}),
		service.NewObjectMapField("sub_templates", service.NewStringField("text"), fromFile()).Default(map[string]any{}),
	)
	return env.RegisterProcessor("template", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
		functions, err := functionsOf(conf, mappings)
		if err != nil {
			return nil, err
		}
		main, err := parse(conf, functions)
		if err != nil {
			return nil, err
		}
		fillers := sync.Pool{New: func() any { return newFiller(main, limit) }}
		return convert.Func(func(msg *service.Message) error {
			f := fillers.Get().(*filler)
			defer fillers.Put(f)
			return f.fill(msg)
		}), nil
	})
}

func functionsOf(conf *service.ParsedConfig, mappings *bloblang.Environment) (template.FuncMap, error) {
	own, err := conf.FieldStringMap("functions")
	if err != nil {
		return nil, err
	}
	functions := sprig.TxtFuncMap()
	functions["meta"] = new(filler).meta
	for name, text := range own {
		// The library panics at any other.
		if !regexp.MustCompile(`^[\pL_][\pL\p{Nd}_]*$`).MatchString(name) || name == "meta" {
			return nil, fmt.Errorf("functions: %q cannot be a function's name: use letters, digits and _, other than meta", name)
		}
		mapping, err := mappings.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("functions.%s: bad Bloblang: %w", name, err)
		}
		functions[name] = mapping.Query
	}
	return functions, nil
}

func parse(conf *service.ParsedConfig, functions template.FuncMap) (*template.Template, error) {
	main := template.New("main").Funcs(functions)
	others, err := conf.FieldObjectMap("sub_templates")
	err = errors.Join(err, parseInto(main, conf))
	for _, name := range slices.Sorted(maps.Keys(others)) {
		err = errors.Join(err, parseInto(main.New(name), others[name]))
	}
	return main, err
}

func parseInto(t *template.Template, conf *service.ParsedConfig) error {
	text, textErr := conf.FieldString("text")
	fromFile, err := conf.FieldBool("from_file")
	if err := errors.Join(textErr, err); err != nil {
		return err
	}
	if fromFile {
		content, err := os.ReadFile(text)
		if err != nil {
			return err
		}
		text = strings.TrimPrefix(string(content), "\ufeff")
	}
	_, err = t.Parse(text)
	return err
}

// A filler is a copy of the template for one message at a time, which its meta function reads.
type filler struct {
	template *template.Template
	limit    int
	msg      *service.Message
	result   []byte
}

func newFiller(main *template.Template, limit int) *filler {
	f := &filler{template: template.Must(main.Clone()), limit: limit}
	f.template.Funcs(template.FuncMap{"meta": f.meta})
	return f
}

func (f *filler) meta(key string) any {
	if value, has := f.msg.MetaGetMut(key); has {
		return value
	}
	return nil
}

func (f *filler) Write(text []byte) (int, error) {
	if len(f.result)+len(text) > f.limit {
		return 0, fmt.Errorf("the template's result is longer than the limit of %d bytes", f.limit)
	}
	f.result = append(f.result, text...)
	return len(text), nil
}

func (f *filler) fill(msg *service.Message) error {
	// Functions such as set change what they are given, and the message has to be whole if the template then fails.
	f.msg, f.result = msg.Copy(), []byte{}
	defer func() { f.msg, f.result = nil, nil }()
	document, err := f.msg.AsStructuredMut()
	if err != nil {
		return fmt.Errorf("cannot read the message as JSON: %w", err)
	}
	err = f.template.Execute(f, document)
	if err == nil {
		msg.SetBytes(f.result)
	}
	return err
}
