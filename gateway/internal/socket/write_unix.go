//go:build unix

package socket

import (
	"net"
	"syscall"
)

// rawConn returns the descriptor of a plain TCP socket, else nil. A wrapper may
// change or count what is written, so it is never bypassed.
func rawConn(socket net.Conn) syscall.RawConn {
	if tcp, ok := socket.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// writeNow returns how much one non-blocking write took. A lasting error shows
// again in the blocking write that follows a short one.
func writeNow(fd uintptr, p []byte) int {
	n, _ := syscall.Write(int(fd), p)
	return max(n, 0)
}
