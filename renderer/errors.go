package main

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

const messageLimit = 1024

// stepError has the renderer's own words for what failed, which are always safe to show. Its cause
// comes from a library, and may quote values.
type stepError struct {
	step  string
	cause error
}

func failed(step string, cause error) error {
	return stepError{step: step, cause: cause}
}

// refused is an error that has nothing to hide.
func refused(format string, arguments ...any) error {
	return stepError{step: fmt.Sprintf(format, arguments...)}
}

func (e stepError) Error() string {
	if e.cause == nil {
		return e.step
	}
	return e.step + ": " + e.cause.Error()
}

// needsOutside tells whether a library has wanted a file, a socket or a program, which the confined
// process does not get. Helm and kustomize keep only the text of such an error.
func needsOutside(err error) bool {
	says := func(cause error) bool { return err != nil && strings.Contains(err.Error(), cause.Error()) }
	return says(syscall.EPERM) || says(exec.ErrNotFound)
}

// oneLine makes a message fit for a status. A long one loses its middle, since the cause is at the end.
func oneLine(message string) string {
	message = strings.Join(strings.Fields(message), " ")
	if len(message) > messageLimit {
		message = message[:messageLimit/2] + " ... " + message[len(message)-messageLimit/2:]
	}
	return strings.ToValidUTF8(message, "")
}
