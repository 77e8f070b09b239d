//go:build unix

package limit

import "syscall"

// openFileLimit asks each time, since an operator can raise the limit of a running process.
func openFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return noFileLimit
	}
	return int(min(limit.Cur, noFileLimit))
}
