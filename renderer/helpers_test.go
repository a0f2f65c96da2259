package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

type files map[string]string

const demoMetadata = "{apiVersion: v2, name: demo, version: 1.0.0}"

var noon = time.Date(2030, 5, 6, 12, 0, 0, 0, time.UTC)

// pack makes the archive of a chart. Further entries have only a header.
func pack(t *testing.T, content files, further ...tar.Header) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	if content["Chart.yaml"] == "" {
		content["Chart.yaml"] = demoMetadata
	}
	for _, name := range slices.Sorted(maps.Keys(content)) {
		succeed(t, entries.WriteHeader(&tar.Header{Name: "demo/" + name, Size: int64(len(content[name]))}))
		_, err := entries.Write([]byte(content[name]))
		succeed(t, err)
	}
	for _, header := range further {
		succeed(t, entries.WriteHeader(&header))
	}
	succeed(t, entries.Close())
	succeed(t, zipped.Close())
	return archive.Bytes()
}

func requestFor(t *testing.T, content files) *chartRequest {
	return &chartRequest{
		Archive:  pack(t, content),
		Release:  release{Name: "shop", Namespace: "addons", IsInstall: true, Revision: 1},
		StoredAt: noon,
		Clock:    noon,
	}
}

// oneTemplate is the request for a chart with the file templates/a.yaml.
func oneTemplate(t *testing.T, text string) *chartRequest {
	return requestFor(t, files{"templates/a.yaml": text})
}

func rendered(t *testing.T, request *chartRequest) *renderedChart {
	t.Helper()
	output, err := renderChart(request)
	succeed(t, err)
	if output.Rendered == nil {
		t.Fatalf("the chart asks for %v", output.Asks)
	}
	return output.Rendered
}

func failure(t *testing.T, request *chartRequest) error {
	t.Helper()
	_, err := renderChart(request)
	if err == nil {
		t.Fatal("the chart renders")
	}
	return err
}

func texts(documents []document) (all []string) {
	for _, document := range documents {
		all = append(all, strings.TrimSpace(document.Text))
	}
	return all
}

func textOf(chart *renderedChart) string {
	return strings.Join(texts(chart.Templates), "\n")
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func differ(t *testing.T, one, other string) {
	t.Helper()
	if one == other {
		t.Errorf("both are %q", one)
	}
}

func says(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error %v does not say %q", err, part)
		}
	}
}

func hides(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(err.Error(), part) {
			t.Errorf("the error %v shows %q", err, part)
		}
	}
}
