package follow

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// mostTries bounds how often one look starts again because a rotation is under way.
const mostTries = 5

var errMoving = errors.New("the files are being rotated")

// A neighbour is a regular file in the directory of the one that is followed.
type neighbour struct {
	path string
	info fs.FileInfo
	kinship
}

// kinship is what a name has to do with that of the followed file, app.log in the examples.
type kinship struct {
	// isRelated is set if it begins with app.
	isRelated bool
	// number is what it has more, if that is a count or a date, and shape is the name with # for a count, or for each digit of a date.
	number, shape string
	// isPlainlyRotated is set for app.log.1 and app.log-20250131, but not for app-1.log, which may be another program's.
	isPlainlyRotated bool
}

func (k kinship) isNumbered() bool { return k.number != "" }

// isDated reports whether a greater number means a newer file. Counts go the other way.
func (k kinship) isDated() bool { return isDate(k.number) }

func isDate(number string) bool { return len(number) >= len("-250131") }

func kinshipOf(name, base string) (k kinship) {
	extension := filepath.Ext(base)
	stem := strings.TrimSuffix(base, extension)
	rest, isRelated := strings.CutPrefix(name, stem)
	k.isRelated = isRelated
	if suffix, ok := strings.CutPrefix(name, base); ok && isNumber(suffix) {
		k.number, k.shape = suffix, base+shapeOf(suffix)
		k.isPlainlyRotated = suffix[0] == '.' || k.isDated()
	} else if infix, ok := strings.CutSuffix(rest, extension); ok && isRelated && isNumber(infix) {
		k.number, k.shape = infix, stem+shapeOf(infix)+extension
	}
	return k
}

const digits = "0123456789"

func isNumber(text string) bool {
	return len(text) > 1 && strings.Contains(".-_", text[:1]) && strings.Contains(digits, text[1:2]) && strings.Trim(text, digits+".-_:TZ") == ""
}

func shapeOf(number string) string {
	shape := []byte(number)
	for i, c := range shape {
		if '0' <= c && c <= '9' {
			shape[i] = '#'
		}
	}
	if !isDate(number) {
		shape = slices.Compact(shape)
	}
	return string(shape)
}

// resolve returns where a path leads, or otherwise if that is nowhere.
func resolve(path, otherwise string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return otherwise
}

// list returns the neighbours of home, oldest first. A listing can miss a file that is being renamed, so it takes two that agree.
func list(home string) ([]neighbour, error) {
	first, err := listOnce(home)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	second, err := listOnce(home)
	if err != nil {
		return nil, err
	}
	isOther := func(n neighbour) bool { return !n.isNumbered() }
	isSame := func(a, b neighbour) bool { return a.path == b.path && os.SameFile(a.info, b.info) }
	if !slices.EqualFunc(slices.DeleteFunc(first, isOther), slices.DeleteFunc(slices.Clone(second), isOther), isSame) {
		return nil, errMoving
	}
	slices.SortStableFunc(second, byAge)
	return second, nil
}

func listOnce(home string) (near []neighbour, err error) {
	dir, base := filepath.Split(home)
	entries, err := os.ReadDir(cmp.Or(dir, "."))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			near = append(near, neighbour{path: dir + entry.Name(), info: info, kinship: kinshipOf(entry.Name(), base)})
		}
	}
	return near, err
}

func byAge(a, b neighbour) int {
	byNumber := cmp.Or(cmp.Compare(len(a.number), len(b.number)), cmp.Compare(a.number, b.number))
	if !a.isDated() && !b.isDated() {
		byNumber = -byNumber
	}
	return cmp.Or(a.info.ModTime().Compare(b.info.ModTime()), byNumber)
}

// open returns errMoving if the name no longer stands for the file that was listed.
func (n neighbour) open() (*file, error) {
	opened, err := openFile(n.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errMoving
	case err == nil && !opened.is(n.info):
		opened.close(lost)
		return nil, errMoving
	}
	return opened, err
}
