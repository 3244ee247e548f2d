package analyse

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// DescribeFiles fills in the traits that say which files the gear reads and appends to.
func (p *Plan) DescribeFiles() {
	files, others := 0, 0
	for _, c := range p.All.Inputs {
		_, isWrapper := c.Children(tree.Inputs)
		switch {
		case (c.Kind == "file" || c.Kind == "csv") && !readsStdin(c) && !readsStream(c):
			files++
		case c.Kind == "dynamic", c.Kind == "read_until" && tree.Bool(c.Fields, "restart_input"):
			others++
		case !isWrapper && c.Kind != "resource" && c.Kind != p.InputPlugin():
			others++
		}
	}
	p.ReadsOnlyFiles = files > 0 && others == 0
	for _, c := range p.All.Outputs {
		path := tree.Text(c.Fields, "path")
		_, isWrapper := c.Children(tree.Outputs)
		writesNothing := isWrapper || slices.Contains([]string{"stdout", "drop", "reject", "resource", p.OutputPlugin()}, c.Kind)
		p.OwnOutput = p.OwnOutput || c.Kind == "dynamic" || (!writesNothing && !paths.IsStdout(path))
		if c.Kind != "file" || path == "" || strings.Contains(path, "${!") || tree.Text(c.Fields, "codec") == "all-bytes" {
			continue
		}
		path, err := filepath.Abs(path)
		if err == nil && !paths.IsStdout(path) && !slices.Contains(p.OutputFiles, path) {
			p.OutputFiles = append(p.OutputFiles, path)
		}
	}
}

// readsStream reports whether a file input names a pipe or a device, which has no place to go on from and may never end.
func readsStream(c tree.Component) bool {
	return slices.ContainsFunc(tree.Items(c.Fields, "paths"), func(path *yaml.Node) bool {
		info, err := os.Stat(path.Value)
		return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeDevice) != 0
	})
}
