// Package skeleton holds the files that gearbox init writes.
package skeleton

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/sdk/python"
)

// Go files end in .txt here, to keep the go command from taking them for ours.
//
//go:embed files
var templates embed.FS

// Skeleton is a small scenario that works.
type Skeleton struct {
	// Files maps each name to its content.
	Files map[string]string
	// SetUp lists the commands to run before the scenario can.
	SetUp []string
}

const bentoGear = `    type: bento
    config:
      bento:
        pipeline:
          processors:
            - mapping: |
                root = this
                root.card = "****" + this.card.slice(-4)
`

// New returns a skeleton whose middle gear is a worker in language, "go" or
// "python", or with no language a Bloblang mapping.
func New(language string) (Skeleton, error) {
	s := Skeleton{Files: map[string]string{}}
	gear := bentoGear
	switch language {
	case "":
	case "go":
		gear = "    type: worker\n    config: {name: ./mask}\n"
		s.SetUp = []string{"go work init . PATH/TO/gearbox   # your checkout of Gearbox", "go build -o mask"}
	case "python":
		interpreter, err := python.Interpreter()
		if err != nil {
			interpreter, s.SetUp = "python3", []string{"pip install cbor2   # or apt install python3-cbor2"}
		}
		gear = "    type: worker\n    config: {name: " + strconv.Quote(interpreter) + ", args: [mask.py]}\n"
		s.Files[python.FileName] = python.SDK
	default:
		return s, fmt.Errorf("there is no skeleton for %q; choose go or python", language)
	}
	err := fs.WalkDir(templates, "files", func(name string, entry fs.DirEntry, err error) error {
		if folder := path.Base(path.Dir(name)); err != nil || entry.IsDir() || (folder != "common" && folder != language) {
			return err
		}
		text, err := templates.ReadFile(name)
		s.Files[strings.TrimSuffix(entry.Name(), ".txt")] = strings.Replace(string(text), "{{.Gear}}", gear, 1)
		return err
	})
	return s, err
}
