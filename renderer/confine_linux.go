package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

// confine limits the memory of the process, and puts all its threads under the seccomp filter.
func confine(limits setup) error {
	if err := limitMemory(limits.Memory); err != nil {
		return fmt.Errorf("its memory cannot be limited (%w)", err)
	}
	// A core dump would hold secret values.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return fmt.Errorf("core dumps cannot be turned off (%w)", err)
	}
	if err := installFilter(limits.Filter); err != nil {
		return fmt.Errorf("seccomp is not available here (%w)", err)
	}
	return nil
}

// limitMemory lets the address space grow by the given size. The limit cannot be absolute, since Go
// reserves more than a gigabyte at its start, most of which it never uses.
func limitMemory(bytes uint64) error {
	sizes, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages uint64
	if _, err := fmt.Sscan(string(sizes), &pages); err != nil {
		return err
	}
	// The collector works harder near this lower limit, so that garbage alone does not end the process.
	debug.SetMemoryLimit(int64(bytes / 3 * 2))
	limit := pages*uint64(os.Getpagesize()) + bytes
	return unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit})
}

func installFilter(instructions [][4]uint32) error {
	if len(instructions) == 0 {
		return errors.New("the filter is empty")
	}
	filter := make([]unix.SockFilter, len(instructions))
	for index, step := range instructions {
		filter[index] = unix.SockFilter{Code: uint16(step[0]), Jt: uint8(step[1]), Jf: uint8(step[2]), K: step[3]}
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	// Both calls must come from one thread. TSYNC passes the effect of both on to the others.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP,
		unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if thread != 0 {
		return errors.New("a thread does not take the filter")
	}
	return nil
}
