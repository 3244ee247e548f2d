package blobl

import (
	"fmt"
	"os"
	"path/filepath"
)

// Reader returns the text of a file that a mapping imports. A relative path starts at the working directory.
type Reader func(path string) ([]byte, error)

// ReadFile is the Reader for the file system. It leaves pipes and devices alone, as the engine has yet to read them.
func ReadFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.ReadFile(path)
}

const maxImportDepth = 16

// program is a mapping with all that it imports.
type program struct {
	read Reader
	// maps holds the bodies by name. The engine refuses two of one name.
	maps map[string][]*node
	// imported has the files whose maps are all in maps. A file that imports itself never gets there, and ends at the bound.
	imported map[string]bool
}

// load gathers the maps of a tree from a file in dir, and returns what runs, or nil if something cannot be read or parsed.
func (p *program) load(tree *node, dir string, depth int) *node {
	switch {
	case tree == nil || depth > maxImportDepth:
		return nil
	case tree.kind == kindFrom:
		return p.loadFile(resolve(tree.name, dir), depth)
	case tree.kind != kindBlock:
		return tree
	}
	for _, statement := range tree.kids {
		if statement.kind == kindMap {
			p.maps[statement.name] = append(p.maps[statement.name], statement.kids[0])
		}
		if statement.kind != kindImport {
			continue
		}
		path := resolve(statement.name, dir)
		if !p.imported[path] && p.loadFile(path, depth) == nil {
			return nil
		}
		p.imported[path] = true
	}
	return tree
}

func (p *program) loadFile(path string, depth int) *node {
	text, err := p.read(path)
	if err != nil {
		return nil
	}
	return p.load(parseMapping(string(text)), filepath.Dir(path), depth+1)
}

// resolve returns the path that a file in dir means by name.
func resolve(name, dir string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}
