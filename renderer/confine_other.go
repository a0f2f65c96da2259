//go:build !linux

package main

import "errors"

func confine(setup) error {
	return errors.New("only Linux has seccomp")
}
