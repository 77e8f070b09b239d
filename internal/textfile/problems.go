package textfile

import (
	"cmp"
	"fmt"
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
	for _, name := range names {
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

func sameLetters(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}
