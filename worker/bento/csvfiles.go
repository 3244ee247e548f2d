package bento

import (
	"io"
	"io/fs"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// csvFiles is the file system, with each file that a csv input reads tidied:
// the engine would take a BOM for part of the first column's name.
type csvFiles struct {
	*service.FS
	paths map[string]config.TextForm
}

func useCSVFiles(env *service.Environment, plan *config.Plan) {
	files := csvFiles{FS: service.NewFS(service.OSFS()), paths: map[string]config.TextForm{}}
	for pattern, form := range plan.CSVFiles() {
		paths, _ := service.Globs(files.FS, pattern) // The input reports a bad pattern.
		for _, path := range paths {
			files.paths[path] = form
		}
	}
	if len(files.paths) > 0 {
		env.UseFS(service.NewFS(files))
	}
}

func (c csvFiles) Open(name string) (fs.File, error) {
	file, err := c.FS.Open(name)
	if err != nil || !c.paths[name].Text {
		return file, err
	}
	return textFile{File: file, text: tidied(file, c.paths[name])}, nil
}

type textFile struct {
	fs.File
	text io.Reader
}

func (f textFile) Read(p []byte) (int, error) { return f.text.Read(p) }
