package suite

import "syscall"

// memoryFolder returns a folder that is kept in memory, or "" for the usual
// temporary one. A container's is often too small for what JetStream reserves.
func memoryFolder() string {
	const folder, needed = "/dev/shm", 4 << 30
	var fs syscall.Statfs_t
	if syscall.Statfs(folder, &fs) != nil || fs.Bavail*uint64(fs.Bsize) < needed {
		return ""
	}
	return folder
}
