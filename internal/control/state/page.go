package state

// Page asks for part of a list: up to Limit items (default 100) past the cursor
// After, which is the Next of the previous page.
type Page struct {
	After string
	Limit int
}

// PageSize returns how many items the page asks for.
func PageSize(p Page) int {
	if p.Limit <= 0 {
		return 100
	}
	return min(p.Limit, 1000)
}

// List is one page of items. Next is empty on the last page.
type List[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitzero"`
}

// list pages through the records under the tokens that view keeps.
func list[R, T any](s *State, page Page, view func(*R) (T, bool), tokens ...string) List[T] {
	prefix, result, last := key(tokens...)+".", List[T]{Items: []T{}}, ""
	for k, record := range after[R](s, prefix, page.After) {
		item, keep := view(record)
		if !keep {
			continue
		}
		if len(result.Items) == PageSize(page) {
			result.Next = last
			break
		}
		result.Items, last = append(result.Items, item), k[len(prefix):]
	}
	return result
}
