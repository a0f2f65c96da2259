package main

import (
	"errors"
	"regexp"
	"strings"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

const hidden = "[hidden]"

// A place in a message: a line of a YAML text, or what may be a template file with line and column.
var place = regexp.MustCompile(`yaml: line \d+|([^\s"(]+/templates/[^\s":)]+)(?::\d+){0,2}`)

// vocabulary has the words and file names that a confidential error may show. To hide only the
// known secrets would not do, since a template can encode or cut a value before it fails.
type vocabulary map[string]bool

// vocabularyOf has the words of a chart's templates and schemas, and the keys of its values. Words of
// the given values are left out, even if the chart happens to have them too.
func vocabularyOf(root *chart.Chart, givenValues []string) vocabulary {
	known := vocabulary{}
	for _, each := range withSubcharts(root) {
		known.add(string(each.Schema))
		visitStrings(each.Values, known.add, func(string) {})
		for _, file := range each.Templates {
			known[fullName(each, file)] = true
			known.add(string(file.Data))
		}
	}
	for _, text := range givenValues {
		values, err := loader.LoadValues(strings.NewReader(text))
		if err != nil {
			known.remove(text)
		}
		visitStrings(values, func(string) {}, known.remove)
	}
	return known
}

func (v vocabulary) add(text string) {
	for _, word := range wordsOf(text) {
		v[word] = true
	}
}

func (v vocabulary) remove(text string) {
	for _, word := range wordsOf(text) {
		delete(v, word)
	}
}

// redact keeps the step that failed. Of its cause, it keeps the places and the known words.
func (v vocabulary) redact(err error) error {
	var failure stepError
	if !errors.As(err, &failure) {
		failure = stepError{step: "rendering fails", cause: err}
	}
	switch cause := failure.cause.(type) {
	case nil:
		return failure
	case stepError:
		return refused("%s: %s", failure.step, v.redact(cause))
	}
	var shown []string
	show := func(text string) {
		for _, word := range wordsOf(text) {
			if v[word] {
				shown = append(shown, word)
			} else if len(shown) == 0 || shown[len(shown)-1] != hidden {
				shown = append(shown, hidden)
			}
		}
	}
	message, done := failure.cause.Error(), 0
	for _, match := range place.FindAllStringSubmatchIndex(message, -1) {
		if namesFile := match[2] >= 0; !namesFile || v[message[match[2]:match[3]]] {
			show(message[done:match[0]])
			shown = append(shown, message[match[0]:match[1]])
			done = match[1]
		}
	}
	show(message[done:])
	return refused("%s: %s", failure.step, strings.Join(shown, " "))
}

// wordsOf splits at few signs, so that a password does not fall into pieces that each look harmless.
func wordsOf(text string) []string {
	return strings.FieldsFunc(text, func(sign rune) bool { return strings.ContainsRune(" \t\r\n\"'`()<>,:/", sign) })
}

func visitStrings(value any, visitKey, visitText func(string)) {
	switch value := value.(type) {
	case string:
		visitText(value)
	case []any:
		for _, item := range value {
			visitStrings(item, visitKey, visitText)
		}
	case map[string]any:
		for key, item := range value {
			visitKey(key)
			visitStrings(item, visitKey, visitText)
		}
	}
}
