package main

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
)

const outputLimitMiB = 16

// document is one YAML document of a chart's output, with the name of the file that it comes from.
type document struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

func templateDocuments(files map[string]string) ([]document, error) {
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	return splitFiles(files)
}

func crdDocuments(root *chart.Chart) ([]document, error) {
	files := map[string]string{}
	for _, crd := range root.CRDObjects() {
		files[crd.Filename] = string(crd.File.Data)
	}
	return splitFiles(files)
}

// splitFiles splits as Helm does, which is not always where a YAML parser would.
func splitFiles(files map[string]string) ([]document, error) {
	size := 0
	for _, text := range files {
		size += len(text)
	}
	// Splitting is slow, so it is not tried on what will be refused anyway.
	if err := checkOutputSize(size); err != nil {
		return nil, err
	}
	documents := []document{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// JSON would replace the invalid bytes without a word.
		if !utf8.ValidString(files[name]) {
			return nil, refused("the output of %s is not UTF-8", name)
		}
		parts := releaseutil.SplitManifests(files[name])
		order := slices.Collect(maps.Keys(parts))
		sort.Sort(releaseutil.BySplitManifestsOrder(order))
		for _, key := range order {
			// Helm adds this line break too. It is part of a block scalar that ends the document.
			documents = append(documents, document{Name: name, Text: parts[key] + "\n"})
		}
	}
	return documents, nil
}

func sizeOf(documents []document) (size int) {
	for _, document := range documents {
		size += len(document.Text)
	}
	return size
}

func checkOutputSize(bytes int) error {
	if bytes > outputLimitMiB<<20 {
		return refused("the output is past the limit of %d MiB", outputLimitMiB)
	}
	return nil
}

func (d document) isNotYAML(cause error) error {
	return failed(fmt.Sprintf("the output of %s is not a YAML object", d.Name), cause)
}
