package suite

import (
	"sync"
	"syscall"
)

// memoryFolder returns a folder that is kept in memory, or "" for the usual temporary
// one. A container's is often too small for what JetStream reserves. It decides once,
// because tests make hard links between their folders.
var memoryFolder = sync.OnceValue(func() string {
	const folder, needed, writable = "/dev/shm", 4 << 30, 2
	var fs syscall.Statfs_t
	if syscall.Access(folder, writable) != nil || syscall.Statfs(folder, &fs) != nil || fs.Bavail*uint64(fs.Bsize) < needed {
		return ""
	}
	return folder
})
