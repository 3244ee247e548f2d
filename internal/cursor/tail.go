package cursor

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	tailPrefix = "file_tail "
	// memberPrefix and one more word stand before the keys of a dynamic input's member.
	memberPrefix = "dynamic "
	// markSize is how much of each end of a file goes into its Mark.
	markSize = 1024
)

// Tail is the place of an input that follows a path through rotations.
type Tail struct {
	// Files are those that may have more to read, oldest first.
	Files []Followed `cbor:"1,keyasint,omitempty"`
	// Home is the path with its links resolved. Rotated files are looked for beside it.
	Home []byte `cbor:"2,keyasint,omitempty"`
	Past Past   `cbor:"3,keyasint"`
}

// Followed is how far one file of a Tail has been read.
type Followed struct {
	Inode uint64 `cbor:"1,keyasint"`
	Mark  Mark   `cbor:"2,keyasint"`
	// Offset is where the next line begins.
	Offset int64 `cbor:"3,keyasint,omitempty"`
	// Copy is set if the file stands in for one that was truncated. It is not expected to grow.
	Copy bool `cbor:"4,keyasint,omitempty"`
	// Torn is set while the next line is the rest of one that a truncation has cut in two.
	Torn bool `cbor:"5,keyasint,omitempty"`
}

// A Mark knows a file, under any name and however it has grown since, by the two ends of its first Size bytes.
// Unlike a Place it is cheap enough to compare at every read.
type Mark struct {
	_                struct{} `cbor:",toarray"`
	Size             int64
	HeadSum, LastSum uint32
}

// MarkOf returns the mark of a file's first size bytes. The error is io.EOF if it has fewer.
func MarkOf(file io.ReaderAt, size int64) (Mark, error) {
	block := make([]byte, min(size, markSize))
	_, headErr := file.ReadAt(block, 0)
	head := Sum(0, block)
	_, lastErr := file.ReadAt(block, size-int64(len(block)))
	return Mark{Size: size, HeadSum: head, LastSum: Sum(0, block)}, errors.Join(headErr, lastErr)
}

// HoldsFor reports whether a file is the marked one or a copy of it, which may have grown.
func (m Mark) HoldsFor(file io.ReaderAt) (bool, error) {
	now, err := MarkOf(file, m.Size)
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	return err == nil && now == m, err
}

// Begins reports whether a file begins as the marked one does.
func (m Mark) Begins(file io.ReaderAt) bool {
	head, err := MarkOf(file, min(m.Size, markSize))
	return err == nil && head.HeadSum == m.HeadSum
}

// Past tells the rotated files that are done with from those that have yet to be read, by when they were last written.
type Past struct {
	_        struct{} `cbor:",toarray"`
	Modified int64
	// Inodes are those of the files that were written at just that time, since a file system's clock is coarse.
	Inodes []uint64
}

// Has reports whether a file is done with.
func (p *Past) Has(inode uint64, modified int64) bool {
	return modified < p.Modified || (modified == p.Modified && slices.Contains(p.Inodes, inode))
}

// Add takes a file that is done with, and with it all that are older.
func (p *Past) Add(inode uint64, modified int64) {
	if modified > p.Modified {
		p.Modified, p.Inodes = modified, nil
	}
	if !p.Has(inode, modified) {
		p.Inodes = append(slices.Clip(p.Inodes), inode)
	}
}

// A TailKey names a Tail among a gear's values.
type TailKey string

// TailKeyOf returns the key of an input that follows path, given those of the inputs before it.
func TailKeyOf(path string, taken []TailKey) TailKey {
	for n := 1; ; n++ {
		if key := TailKey(keyOf(tailPrefix+strconv.Itoa(n)+" ", path)); !slices.Contains(taken, key) {
			return key
		}
	}
}

// In returns the place that an earlier worker or run has left.
func (k TailKey) In(kept Kept) (at Tail, known bool) { return decode[Tail](kept[string(k)]) }

// MoveTo returns the change that gives the input a new place.
func (k TailKey) MoveTo(at Tail) Kept { return Kept{string(k): encode(at)} }

// ForgetOtherTails returns the change that drops the places of all inputs but those with the given keys.
func ForgetOtherTails(kept Kept, keys []TailKey) Kept {
	change := Kept{}
	for key := range kept {
		if strings.HasPrefix(key, tailPrefix) && !slices.Contains(keys, TailKey(key)) {
			change[key] = []byte{}
		}
	}
	return change
}

// Tails returns the places of a gear's inputs that follow a path. They last whatever else the gear reads.
func Tails(kept Kept) Kept {
	return filter(kept, func(key string) bool {
		_, isTail := tailedPath(key)
		return isTail
	})
}

func tailedPath(key string) (path string, ok bool) {
	if rest, ofMember := strings.CutPrefix(key, memberPrefix); ofMember {
		_, key, _ = strings.Cut(rest, " ")
	}
	rest, isTail := strings.CutPrefix(key, tailPrefix)
	_, quoted, _ := strings.Cut(rest, " ")
	path, ok = pathOf(quoted, "")
	return path, ok && isTail
}

// DescribeTails says where those inputs stand, as in `after byte 120 of "app.log"`, or nothing if there are none.
func DescribeTails(kept Kept) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(Tails(kept))) {
		path, _ := tailedPath(key)
		at, _ := TailKey(key).In(kept)
		unread := slices.IndexFunc(at.Files, func(file Followed) bool { return file.Offset < file.Mark.Size })
		switch last := len(at.Files) - 1; {
		case unread >= 0 && unread < last:
			parts = append(parts, fmt.Sprintf("after byte %d of a rotated %q", at.Files[unread].Offset, path))
		case last >= 0 && at.Files[last].Offset > 0:
			parts = append(parts, fmt.Sprintf("after byte %d of %q", at.Files[last].Offset, path))
		default:
			parts = append(parts, fmt.Sprintf("at the start of %q", path))
		}
	}
	return strings.Join(parts, " and ")
}
