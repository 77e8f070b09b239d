//go:build !linux

package suite

func memoryFolder() string { return "" }
