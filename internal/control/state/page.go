package state

import "iter"

// PageSize returns how many items the page asks for.
func PageSize(p Page) int {
	if p.Limit <= 0 {
		return 100
	}
	return min(p.Limit, 1000)
}

// pageOf returns one page of items, which must come in the order of their cursors.
func pageOf[T any](page Page, items iter.Seq2[string, T]) List[T] {
	result, last := List[T]{Items: []T{}}, ""
	for cursor, item := range items {
		if cursor <= page.After {
			continue
		}
		if len(result.Items) == PageSize(page) {
			result.Next = last
			break
		}
		result.Items, last = append(result.Items, item), cursor
	}
	return result
}

// list returns one page of the records under the tokens, as view shows them. It
// leaves out those for which view returns false.
func list[R, T any](s *State, page Page, view func(*R) (T, bool), tokens ...string) List[T] {
	prefix := key(tokens...) + "."
	return pageOf(page, func(yield func(string, T) bool) {
		for k, record := range after[R](s, prefix, page.After) {
			if item, keep := view(record); keep && !yield(k[len(prefix):], item) {
				return
			}
		}
	})
}
