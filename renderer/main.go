// Outfitter-render renders Helm charts and kustomizations for the Outfitter daemon.
//
// It reads one line of JSON and answers with one, until its input ends. The first line says how to
// confine the process. After that it can open no file or socket, and it keeps nothing from one
// request to the next. The daemon's side is in src/sources/renderer.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// Raise this, and its twin in the daemon, with every change that the other side must know of.
const protocolVersion = 2

// setup is the first line.
type setup struct {
	// Memory is in bytes.
	Memory uint64
	// Seconds is the time for one request.
	Seconds int
	// Filter is a seccomp program. Each instruction is a code, two jumps and an operand.
	Filter [][4]uint32
}

// request is each further line. One of its fields is set.
type request struct {
	RenderChart        *chartRequest
	InspectChart       *inspectRequest
	Ignored            *ignoreRequest
	BuildKustomization *kustomizationRequest
	Patch              *patchRequest
	PickVersion        *versionRequest
}

func main() {
	if len(os.Args) > 1 {
		fmt.Printf("outfitter-render, with Helm %s. Outfitter starts it when a source needs it.\n", helmVersion())
		return
	}
	// Whatever a library prints must not pass for a reply.
	replies := os.Stdout
	os.Stdout = os.Stderr
	if err := serve(os.Stdin, replies); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(input io.Reader, output io.Writer) error {
	requests, replies := json.NewDecoder(input), json.NewEncoder(output)
	replies.SetEscapeHTML(false)

	var limits setup
	if err := requests.Decode(&limits); err != nil {
		return err
	}
	if err := confine(limits); err != nil {
		return errors.Join(err, replies.Encode(reply(nil, err)))
	}
	if err := replies.Encode(reply(protocolVersion, nil)); err != nil {
		return err
	}
	for {
		var next request
		if err := requests.Decode(&next); err != nil {
			return err
		}
		// The daemon ends a call that takes too long. This does, should the daemon be gone.
		alarm := time.AfterFunc(time.Duration(limits.Seconds)*time.Second, func() { os.Exit(1) })
		if err := replies.Encode(reply(next.answer())); err != nil {
			return err
		}
		alarm.Stop()
	}
}

func reply(result any, err error) map[string]any {
	if err != nil {
		return map[string]any{"error": oneLine(err.Error())}
	}
	return map[string]any{"result": result}
}

func (r request) answer() (result any, err error) {
	defer func() {
		// The value of a panic is not shown, since it may be confidential.
		if recover() != nil {
			result, err = nil, errors.New("the input is malformed in a way that Helm or kustomize cannot report")
		}
	}()
	switch {
	case r.RenderChart != nil:
		return renderChart(r.RenderChart)
	case r.InspectChart != nil:
		return inspectChart(r.InspectChart)
	case r.Ignored != nil:
		return ignoredPaths(r.Ignored)
	case r.BuildKustomization != nil:
		return buildKustomization(r.BuildKustomization)
	case r.Patch != nil:
		return patchManifests(r.Patch)
	case r.PickVersion != nil:
		return pickVersion(r.PickVersion)
	}
	return nil, errors.New("the renderer does not know this request")
}
