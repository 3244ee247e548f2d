package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
)

// DescribeFiles fills in the traits that say which files the gear reads and appends to. Call it before Stream.
func (p *Plan) DescribeFiles() {
	files, others := 0, 0
	for _, c := range p.all.inputs {
		_, isWrapper := c.children(inputChildren)
		switch {
		case (c.kind == "file" || c.kind == "csv") && !readsStdin(c) && !readsStream(c):
			files++
		case c.kind == "dynamic", c.kind == "read_until" && flag(c.fields, "restart_input"):
			others++
		case !isWrapper && c.kind != "resource" && c.kind != p.InputPlugin():
			others++
		}
	}
	p.ReadsOnlyFiles = files > 0 && others == 0
	p.Resumes = p.File && p.ReadsOnlyFiles && files == 1
	for _, c := range p.all.outputs {
		path := Text(c.fields, "path")
		_, isWrapper := c.children(outputChildren)
		writesNothing := isWrapper || slices.Contains([]string{"stdout", "drop", "reject", "resource", p.OutputPlugin()}, c.kind)
		p.OwnOutput = p.OwnOutput || c.kind == "dynamic" || (!writesNothing && !paths.IsStdout(path))
		if c.kind != "file" || path == "" || strings.Contains(path, "${!") || Text(c.fields, "codec") == "all-bytes" {
			continue
		}
		path, err := filepath.Abs(path)
		if err == nil && !paths.IsStdout(path) && !slices.Contains(p.OutputFiles, path) {
			p.OutputFiles = append(p.OutputFiles, path)
		}
	}
}

// readsStream reports whether a file input names a pipe or a device, which has no place to go on from and may never end.
func readsStream(c component) bool {
	return slices.ContainsFunc(items(c.fields, "paths"), func(path *yaml.Node) bool {
		info, err := os.Stat(path.Value)
		return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeDevice) != 0
	})
}
