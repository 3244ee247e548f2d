package bento

import (
	"io"
	"io/fs"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// csvFiles is the file system, but for the BOM of each file that a csv input
// reads, which the engine would take for part of the first column's name.
type csvFiles struct {
	*service.FS
	paths map[string]bool
}

func useCSVFiles(env *service.Environment, plan *config.Plan) {
	files := csvFiles{FS: service.NewFS(service.OSFS()), paths: map[string]bool{}}
	for _, patterns := range plan.Files("csv") {
		paths, _ := service.Globs(files.FS, patterns...) // The input reports a bad pattern.
		for _, path := range paths {
			files.paths[path] = true
		}
	}
	if len(files.paths) > 0 {
		env.UseFS(service.NewFS(files))
	}
}

func (c csvFiles) Open(name string) (fs.File, error) {
	file, err := c.FS.Open(name)
	if err != nil || !c.paths[name] {
		return file, err
	}
	return textFile{File: file, text: withoutBOM(file)}, nil
}

type textFile struct {
	fs.File
	text io.Reader
}

func (f textFile) Read(p []byte) (int, error) { return f.text.Read(p) }
