package cursor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// A run's list is handed to the next under one of these keys. After a drain, the places know of every file that was deleted.
const (
	leftListKey    = listKey + "_left"
	drainedListKey = listKey + "_drained"
)

// LeftLists returns the values that tell the next run which files this one had yet to read, and in what directory.
func LeftLists(kept Kept, drained bool) Kept {
	lists := Kept{}
	for key, value := range kept {
		_, own := splitKey(key)
		if len(value) == 0 || (own != listKey && own != leftListKey && own != drainedListKey) {
			continue
		}
		as := leftListKey
		if drained && own != leftListKey {
			as = drainedListKey
		}
		lists[key[:len(key)-len(own)]+as] = value
	}
	return lists
}

// leftList returns one source's list of the last run. With mayHaveDeleted, that run may have finished any file on it.
func leftList(own Kept) (files list, mayHaveDeleted bool) {
	if files, drained := decode[list](own[drainedListKey]); drained {
		return files, false
	}
	files, _ = decode[list](own[leftListKey])
	return files, files.Deletes
}

// unread returns the files that the last run surely left with something to read, in its order.
func unread(own Kept) (paths []string) {
	files, mayHaveDeleted := leftList(own)
	if mayHaveDeleted {
		return nil
	}
	at, _ := decode[position](own[positionKey])
	for _, path := range files.Paths[min(at.Index, len(files.Paths)):] {
		if place, _ := decode[Place](own[keyOf(placePrefix, string(path))]); !place.Done {
			paths = append(paths, string(path))
		}
	}
	return paths
}

// lost returns the unread files that are not among paths.
func lost(own Kept, paths []string) []string {
	sorted := slices.Sorted(slices.Values(paths))
	return slices.DeleteFunc(unread(own), func(path string) bool {
		_, found := slices.BinarySearch(sorted, path)
		return found
	})
}

// Deletes reports whether a source that the last run left deletes the files that it has read.
func Deletes(kept Kept) bool {
	return slices.ContainsFunc(bySource(kept), func(own Kept) bool {
		files, _ := leftList(own)
		return files.Deletes
	})
}

// Missing returns a file that the last run left half read and that is gone, where relative paths start in dir.
func Missing(kept Kept, dir string) (path string, found bool) {
	for _, own := range bySource(kept) {
		for _, path := range unread(own) {
			if place, _ := decode[Place](own[keyOf(placePrefix, path)]); place.Count > 0 && isGone(within(dir, path)) {
				return path, true
			}
		}
	}
	return "", false
}

// Displaced returns a relative path that does not mean in dir what it meant to the last run, and that run's directory.
func Displaced(kept Kept, dir string) (path, earlierDir string, found bool) {
	for _, own := range bySource(kept) {
		files, _ := leftList(own)
		if len(files.Dir) == 0 || sameFile(string(files.Dir), dir) {
			continue
		}
		for _, listed := range files.Paths {
			path := string(listed)
			was, is := within(string(files.Dir), path), within(dir, path)
			place, begun := decode[Place](own[keyOf(placePrefix, path)])
			switch {
			case sameFile(was, is), was == is, isGone(was) && isGone(is):
			case isGone(is), files.Deletes && !isGone(was), begun && !place.holdsAt(is):
				return path, string(files.Dir), true
			}
		}
	}
	return "", "", false
}

// within does not clean the path, since ".." after a symbolic link is not the link's parent.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + string(filepath.Separator) + path
}

func isGone(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (p *Place) holdsAt(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false // To open a named pipe would wait for its writer.
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	stamp, err := StampOf(file)
	holds, _ := p.HoldsFor(file, stamp) // With an error it does not.
	return err == nil && holds
}
