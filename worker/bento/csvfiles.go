package bento

import (
	"io"
	"io/fs"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// csvFiles is the file system, with each file that a csv input reads tidied:
// the engine would take a BOM for part of the first column's name.
type csvFiles struct {
	*service.FS
	// forms holds a config.TextForm for each path. A posted input adds to it.
	forms *sync.Map
}

func useCSVFiles(env *service.Environment, plan *config.Plan) csvFiles {
	files := csvFiles{FS: service.NewFS(service.OSFS()), forms: new(sync.Map)}
	if files.add(plan.CSVFiles()); len(plan.CSVFiles()) > 0 || len(plan.Dynamics) > 0 {
		env.UseFS(service.NewFS(files))
	}
	return files
}

func (c csvFiles) add(patterns map[string]config.TextForm) {
	for pattern, form := range patterns {
		paths, _ := service.Globs(c.FS, pattern) // The input reports a bad pattern.
		for _, path := range paths {
			c.forms.Store(path, form)
		}
	}
}

func (c csvFiles) Open(name string) (fs.File, error) {
	file, err := c.FS.Open(name)
	form, isCSV := c.forms.Load(name)
	if err != nil || !isCSV {
		return file, err
	}
	return textFile{File: file, text: tidied(file, form.(config.TextForm))}, nil
}

type textFile struct {
	fs.File
	text io.Reader
}

func (f textFile) Read(p []byte) (int, error) { return f.text.Read(p) }
