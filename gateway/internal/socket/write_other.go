//go:build !unix

package socket

import (
	"net"
	"syscall"
)

// These systems have no non-blocking write, so a goroutine makes every write.

func rawConn(net.Conn) syscall.RawConn { return nil }

func writeNow(uintptr, []byte) int { return 0 }
