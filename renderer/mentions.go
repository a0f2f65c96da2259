package main

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	chart "helm.sh/helm/v4/pkg/chart/v2"
)

// mentions are the inputs that a chart may read without calling a function, so that only its text
// tells. A false alarm costs no more than a rendering that could have been shared.
type mentions struct {
	listOfAPIs bool
	revision   bool
	texts      [][]byte
}

// Each pattern starts with a literal, which makes the search fast.
var (
	listOfAPIs = []*regexp.Regexp{regexp.MustCompile(`\.APIVersions[^.\w]`), regexp.MustCompile(`"APIVersions\\?"`)}
	revision   = []*regexp.Regexp{
		regexp.MustCompile(`\.Revision\b`),
		regexp.MustCompile(`"Revision\\?"`),
		regexp.MustCompile(`\.Release[^.\w]`),
	}
)

// mentionsOf also searches the values and the other files, since `tpl` can make templates of them.
func mentionsOf(root *chart.Chart, values any) mentions {
	// The values come from YAML, so they can be written as JSON.
	valuesText, _ := json.Marshal(values)
	texts := [][]byte{valuesText}
	for _, each := range withSubcharts(root) {
		for _, file := range slices.Concat(each.Templates, each.Files) {
			texts = append(texts, file.Data)
		}
	}
	found := func(pattern *regexp.Regexp) bool { return slices.ContainsFunc(texts, pattern.Match) }
	return mentions{listOfAPIs: slices.ContainsFunc(listOfAPIs, found), revision: slices.ContainsFunc(revision, found), texts: texts}
}

// undiscovered lists the API versions that come without their kinds, and whose group the chart names.
// A chart that reads the whole list may have looked for those kinds.
func (m mentions) undiscovered(apis []string) (versions []string) {
	for _, api := range apis {
		group, version, hasGroup := strings.Cut(api, "/")
		if !hasGroup || group == "v1" || strings.Contains(version, "/") {
			continue
		}
		isKindOfIt := func(other string) bool { return strings.HasPrefix(other, api+"/") }
		namesIt := func(text []byte) bool { return bytes.Contains(text, []byte(group)) }
		if !slices.ContainsFunc(apis, isKindOfIt) && slices.ContainsFunc(m.texts, namesIt) {
			versions = append(versions, api)
		}
	}
	return versions
}
