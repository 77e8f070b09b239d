package textfile

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/scopewire/scopewire/internal/fault"
)

// MaxProblems bounds the list of problems reported for one text.
const MaxProblems = 1000

// Refuse returns nil if there are no problems. Otherwise it returns a
// *fault.Error that lists them in file order, with the first few in its hint.
func Refuse(code fault.Code, problems []fault.Problem) error {
	const inHint = 3
	if len(problems) == 0 {
		return nil
	}
	slices.SortStableFunc(problems, func(a, b fault.Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	var parts []string
	for _, p := range problems[:min(len(problems), inHint)] {
		parts = append(parts, p.String())
	}
	switch {
	case len(problems) >= MaxProblems:
		problems = problems[:MaxProblems]
		parts = append(parts, fmt.Sprintf("and more; only the first %d problems are listed", MaxProblems))
	case len(problems) > inHint:
		parts = append(parts, fmt.Sprintf("and %d more", len(problems)-inHint))
	}
	return &fault.Error{Code: code, Hint: strings.Join(parts, "; "), Problems: problems}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Likely returns the name that word probably misspells, or "" if none is close.
func Likely(word string, names []string) string {
	const longestWord = 64
	if len(word) > longestWord {
		return ""
	}
	word = separators.Replace(strings.ToLower(word))
	best, least := "", 3
	size, letters := outline(word)
	for _, name := range names {
		// An edit changes the size by at most one, and the set of letters by two.
		if n, set := outline(name); max(n-size, size-n) > 2 || bits.OnesCount32(letters^set) > 4 {
			continue
		}
		folded := separators.Replace(strings.ToLower(name))
		distance := levenshtein.ComputeDistance(word, folded)
		// Two edits turn one short word into another, unless they swap letters.
		if distance == 2 && len(folded) < 7 && !sameLetters(word, folded) {
			continue
		}
		if distance < least {
			best, least = name, distance
		}
	}
	return best
}

// outline returns how many ASCII letters a word has, and which, ignoring case.
func outline(word string) (size int, letters uint32) {
	for _, c := range []byte(word) {
		if letter := c | 0x20 - 'a'; letter < 26 {
			size, letters = size+1, letters|1<<letter
		}
	}
	return size, letters
}

func sameLetters(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}
