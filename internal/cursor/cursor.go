// Package cursor says how far a file source has read, and where file outputs began to write, in the values that a
// worker has the supervisor keep. Those are stored between runs, so their keys and fields are part of the state's format.
package cursor

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// Kept is a gear's kept values, or a change to them. An empty value stands for none.
type Kept = map[string][]byte

// Each file has a key of its own, so that an emit carries one place however many files there are.
const (
	inputKey    = "file_input"
	listKey     = "file_list"
	positionKey = "file_position"
	placePrefix = "file_place "
)

// list is the files of one run, in the order in which it reads them. The next run makes its own.
type list struct {
	Dir     []byte   `cbor:"1,keyasint"`
	Paths   [][]byte `cbor:"2,keyasint"`
	Deletes bool     `cbor:"3,keyasint,omitempty"`
}

// position is the file that is being read. Past the last one, Index is Of and there is no path.
type position struct {
	Index int    `cbor:"1,keyasint"`
	Of    int    `cbor:"2,keyasint"`
	Path  []byte `cbor:"3,keyasint,omitempty"`
}

// Input is a file source as a worker finds it.
type Input struct {
	// Identity is all of the config that a place depends on.
	Identity []byte
	// Dir is where relative paths start.
	Dir string
	// Paths is what the source's patterns match now.
	Paths []string
	// Deletes is set if it deletes the files that it has read.
	Deletes bool
}

// Reading is one worker's way through the files.
type Reading struct {
	// Paths is the files of this run, and First the index of the one to go on with.
	Paths []string
	First int
	// Resumed is set if an earlier worker or run had begun on the same input.
	Resumed bool
	// Lost names the files that the last run had not read to their end, and that are gone.
	Lost []string

	kept Kept
}

// Begin works out where to go on. The worker must keep the change, in one step, before it emits.
func Begin(kept Kept, in Input) (r *Reading, change Kept) {
	files, listed := decode[list](kept[listKey])
	at, _ := decode[position](kept[positionKey])
	r = &Reading{Resumed: bytes.Equal(in.Identity, kept[inputKey]) && (!listed || string(files.Dir) == in.Dir)}
	if r.Resumed {
		r.kept = kept
	}
	if r.Resumed && listed {
		for _, path := range files.Paths {
			r.Paths = append(r.Paths, string(path))
		}
		r.First = at.Index
		return r, nil
	}

	r.Paths = slices.Clone(in.Paths)
	if r.Resumed {
		r.Paths = withoutOutputs(r.Paths, kept)
		moveToFront(r.Paths, string(at.Path))
		r.Lost = lost(kept, in.Paths)
	}
	change = r.forgetOthers(kept)
	change[leftListKey], change[drainedListKey] = []byte{}, []byte{}
	files = list{Dir: []byte(in.Dir), Deletes: in.Deletes}
	for _, path := range r.Paths {
		files.Paths = append(files.Paths, []byte(path))
	}
	change[inputKey], change[listKey] = in.Identity, encode(files)
	maps.Copy(change, r.MoveTo(0))
	return r, change
}

func moveToFront(paths []string, path string) {
	if i := slices.Index(paths, path); i > 0 {
		copy(paths[1:], paths[:i])
		paths[0] = path
	}
}

// forgetOthers returns the change that drops the places of files which are not to be read.
func (r *Reading) forgetOthers(kept Kept) Kept {
	change := Kept{}
	if r.Resumed && len(r.Paths) == 0 {
		return change // The files may be on a disk that is not mounted yet.
	}
	wanted := make(map[string]bool, len(r.Paths))
	for _, path := range r.Paths {
		wanted[path] = r.Resumed
	}
	for key, value := range kept {
		path, isPlace := pathOf(key, placePrefix)
		if !isPlace || len(value) == 0 || wanted[path] {
			continue
		}
		change[key] = []byte{}
	}
	return change
}

// Place returns how far earlier workers and runs had read a file.
func (r *Reading) Place(path string) (place Place, known bool) {
	return decode[Place](r.kept[keyOf(placePrefix, path)])
}

// MoveTo returns the change that makes Paths[index] the file that is being read, or with len(Paths), none.
func (r *Reading) MoveTo(index int) Kept {
	at := position{Index: index, Of: len(r.Paths)}
	if index < len(r.Paths) {
		at.Path = []byte(r.Paths[index])
	}
	return Kept{positionKey: encode(at)}
}

// Advance returns the change that gives a file a new place.
func Advance(path string, to Place) Kept { return Kept{keyOf(placePrefix, path): encode(to)} }

// Forget returns the change that drops a file's place.
func Forget(path string) Kept { return Kept{keyOf(placePrefix, path): {}} }

// HasBegun reports whether any worker of a file source has left a value.
func HasBegun(kept Kept) bool { return len(kept[inputKey]) > 0 }

// Finished returns the places of the files that earlier workers of this run have read to their end, and left behind.
func Finished(kept Kept) map[string]Place {
	files, _ := decode[list](kept[listKey])
	at, _ := decode[position](kept[positionKey])
	places := map[string]Place{}
	for _, path := range files.Paths[:min(at.Index, len(files.Paths))] {
		if place, _ := decode[Place](kept[keyOf(placePrefix, string(path))]); place.Done {
			places[string(path)] = place
		}
	}
	return places
}

// HasRead reports whether a gear's sources would pass anything over if they went on from kept.
func HasRead(kept Kept) bool { return slices.ContainsFunc(bySource(kept), hasRead) }

func hasRead(kept Kept) bool {
	for key, value := range kept {
		if strings.HasPrefix(key, placePrefix) && len(value) > 0 {
			return true
		}
	}
	at, _ := decode[position](kept[positionKey])
	return at.Index > 0
}

// AtEnd reports whether each of a gear's sources has been through all its files of this run.
func AtEnd(kept Kept) bool {
	return !slices.ContainsFunc(bySource(kept), func(own Kept) bool {
		at, _ := decode[position](own[positionKey])
		return len(own[listKey]) == 0 || at.Index != at.Of
	})
}

// Describe says where a gear's sources stand, as in `after record 12 of "b.csv" (file 2 of 3)`.
func Describe(kept Kept) string {
	var within []string
	ended, sources := 0, bySource(kept)
	for _, own := range sources {
		at, known := decode[position](own[positionKey])
		switch {
		case known && at.Index == at.Of:
			ended++
		case known:
			within = append(within, at.describe(own))
		}
	}
	switch {
	case within != nil:
		return strings.Join(within, " and ")
	case ended == 0:
		return "at the start of its files"
	case ended == len(sources):
		return "at the end of its files"
	}
	return fmt.Sprintf("at the end of %d of its %d inputs", ended, len(sources))
}

func (at position) describe(kept Kept) string {
	words := fmt.Sprintf("at the start of %q", at.Path)
	if place, _ := decode[Place](kept[keyOf(placePrefix, string(at.Path))]); place.Count > 0 {
		words = fmt.Sprintf("after record %d of %q", place.Count, at.Path)
	}
	if at.Of > 1 {
		words += fmt.Sprintf(" (file %d of %d)", at.Index+1, at.Of)
	}
	return words
}

// Lasting returns the values of a gear's file sources that mean something to the next run.
func Lasting(kept Kept) Kept {
	return filter(kept, func(key string) bool {
		_, own := splitKey(key)
		return key == scopesKey || (isOfSource(own) && !strings.HasPrefix(own, listKey))
	})
}

func filter(kept Kept, wanted func(key string) bool) Kept {
	some := Kept{}
	for key, value := range kept {
		if len(value) > 0 && wanted(key) {
			some[key] = value
		}
	}
	return some
}

// keyOf quotes the path, because a key must be UTF-8 and a file's name need not be.
func keyOf(prefix, path string) string { return prefix + strconv.Quote(path) }

func pathOf(key, prefix string) (path string, ok bool) {
	quoted, ok := strings.CutPrefix(key, prefix)
	if !ok {
		return "", false
	}
	path, err := strconv.Unquote(quoted)
	return path, err == nil
}

func encode(value any) []byte {
	data, err := cbor.Marshal(value)
	if err != nil {
		panic(err) // All the types are this package's own.
	}
	return data
}

var decoding, _ = cbor.DecOptions{MaxArrayElements: 1<<31 - 1}.DecMode()

func decode[T any](data []byte) (value T, ok bool) {
	ok = decoding.Unmarshal(data, &value) == nil
	return value, ok
}
