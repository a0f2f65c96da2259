package main

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
)

// fileStack knows which template file is running, which Helm's engine does not tell a function. A
// file can include another, hence the stack.
type fileStack []runningFile

type runningFile struct {
	name string
	// calls counts from zero each time that the file runs.
	calls map[string]int
}

// withFileMarks copies a chart, and wraps each template file in two calls that print nothing. A
// helper such as _helpers.tpl is left alone, so it counts as part of the file that uses it.
func withFileMarks(original *chart.Chart) *chart.Chart {
	marked := *original
	marked.Templates = nil
	for _, file := range original.Templates {
		if !strings.HasPrefix(path.Base(file.Name), "_") {
			file = &common.File{Name: file.Name, Data: withMarks(fullName(original, file), file.Data)}
		}
		marked.Templates = append(marked.Templates, file)
	}
	var subcharts []*chart.Chart
	for _, subchart := range original.Dependencies() {
		subcharts = append(subcharts, withFileMarks(subchart))
	}
	marked.SetDependencies(subcharts...)
	return &marked
}

// fullName is the name that Helm's engine gives to a file.
func fullName(owner *chart.Chart, file *common.File) string {
	return path.Join(owner.ChartFullPath(), file.Name)
}

func withMarks(name string, text []byte) []byte {
	end := "{{outfitterLeaveFile}}"
	if bytes.HasSuffix(text, []byte("{")) {
		// Three braces in a row would not parse.
		end = " {{- outfitterLeaveFile}}"
	}
	return fmt.Appendf(nil, "{{outfitterEnterFile %q}}%s%s", name, text, end)
}

func (s *fileStack) functions() template.FuncMap {
	return template.FuncMap{
		"outfitterEnterFile": func(name string) string {
			*s = append(*s, runningFile{name: name, calls: map[string]int{}})
			return ""
		},
		"outfitterLeaveFile": func() string {
			*s = (*s)[:len(*s)-1]
			return ""
		},
	}
}

// count returns the running file, and how often that has made this call before.
func (s *fileStack) count(call string) (file string, place int) {
	running := (*s)[len(*s)-1]
	place = running.calls[call]
	running.calls[call]++
	return running.name, place
}
