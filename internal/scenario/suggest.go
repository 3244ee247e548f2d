package scenario

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// nearest returns the known word that a typo most likely meant, or "".
func nearest[T ~string](word string, known []T) T {
	const longestTypo = 64 // distance is quadratic
	var best T
	if len(word) > longestTypo {
		return best
	}
	word = strings.ToLower(word)
	least := 3
	for _, candidate := range known {
		k := string(candidate)
		if len(k) > longestTypo {
			continue
		}
		d := levenshtein.ComputeDistance(word, k)
		// Two edits turn any short word into another, so there they count
		// only as a swap of letters.
		if d == 2 && len(k) < 7 && !sameLetters(word, k) {
			continue
		}
		if d < least {
			best, least = candidate, d
		}
	}
	return best
}

func sameLetters(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}

// suggest words the cure for a word that is not among the known ones.
func suggest[T ~string](word string, known []T) string {
	if near := nearest(word, known); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "use " + oneOf(known)
}

// oneOf lists words as "a, b or c".
func oneOf[T ~string](words []T) string {
	const most = 16
	var b strings.Builder
	for i, w := range words {
		switch {
		case i == most:
			fmt.Fprintf(&b, " or one of %d more", len(words)-most)
			return b.String()
		case i > 0 && i == len(words)-1:
			b.WriteString(" or ")
		case i > 0:
			b.WriteString(", ")
		}
		b.WriteString(string(w))
	}
	return b.String()
}
