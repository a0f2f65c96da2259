package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"path"

	"helm.sh/helm/v4/pkg/ignore"
)

type ignoreRequest struct {
	// Rules is the content of .helmignore.
	Rules []byte
	Paths []string
}

// ignoredPaths lists the files that Helm leaves out when it loads a chart from a folder.
func ignoredPaths(request *ignoreRequest) ([]string, error) {
	rules, err := ignore.Parse(bytes.NewReader(request.Rules))
	if err != nil {
		return nil, fmt.Errorf("the chart's .helmignore is not valid: %w", err)
	}
	rules.AddDefaults()
	matches := func(name string, kind byte) bool {
		return rules.Ignore(name, (&tar.Header{Name: name, Typeflag: kind}).FileInfo())
	}
	ignored := []string{}
	for _, file := range request.Paths {
		isIgnored := matches(file, tar.TypeReg)
		for folder := path.Dir(file); folder != "." && folder != "/" && !isIgnored; folder = path.Dir(folder) {
			isIgnored = matches(folder, tar.TypeDir)
		}
		if isIgnored {
			ignored = append(ignored, file)
		}
	}
	return ignored, nil
}
