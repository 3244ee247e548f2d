package cursor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	startPrefix = "file_output_start "
	// writtenPrefix marks a file that the outputs of an earlier run wrote. Only the supervisor sets it.
	writtenPrefix = "file_written "
)

// Start is where an output began to append to a file. All after it is the gear's own.
type Start struct {
	Inode uint64 `cbor:"1,keyasint"`
	Size  int64  `cbor:"2,keyasint"`
}

// StartOf returns where earlier workers began in the file at an absolute path.
func StartOf(kept Kept, path string) (start Start, known bool) {
	return decode[Start](kept[keyOf(startPrefix, path)])
}

// StartAt returns the change that notes where the gear begins in the file at an absolute path.
func StartAt(path string, start Start) Kept { return Kept{keyOf(startPrefix, path): encode(start)} }

// Starts returns the values that file outputs have kept.
func Starts(kept Kept) Kept {
	return filter(kept, func(key string) bool { return strings.HasPrefix(key, startPrefix) })
}

// Outputs returns the paths of the files whose starts are kept.
func Outputs(kept Kept) []string { return pathsWith(kept, startPrefix) }

// Written returns the change that keeps a source from taking the run's own outputs for files that were added.
func Written(paths []string) Kept {
	change := Kept{}
	for _, path := range paths {
		change[keyOf(writtenPrefix, path)] = []byte{1}
	}
	return change
}

func pathsWith(kept Kept, prefix string) (paths []string) {
	for key := range kept {
		if path, ok := pathOf(key, prefix); ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// withoutOutputs leaves out the written files that no earlier run has read. To read one might never end.
func withoutOutputs(paths []string, kept Kept) []string {
	byName := map[string][]string{}
	for _, output := range pathsWith(kept, writtenPrefix) {
		byName[filepath.Base(output)] = append(byName[filepath.Base(output)], output)
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		isThis := func(output string) bool { return sameFile(path, output) }
		return slices.ContainsFunc(byName[filepath.Base(path)], isThis) && len(kept[keyOf(placePrefix, path)]) == 0
	})
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
