package state

// PageSize returns how many items the page asks for.
func PageSize(p Page) int {
	if p.Limit <= 0 {
		return 100
	}
	return min(p.Limit, 1000)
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
