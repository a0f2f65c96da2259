package main

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func TestAConfidentialErrorShowsThePlaceAndTheChartsOwnWords(t *testing.T) {
	request := oneTemplate(t, "# horse\n"+`{{ fail (printf "the token %s or %s is too weak" .Values.token (b64enc .Values.token)) }}`)
	request.Values = []string{"token: horse stapler"}
	says(t, failure(t, request), "horse stapler")
	request.Confidential = true
	equal(t, failure(t, request).Error(),
		"a template fails: [hidden] demo/templates/a.yaml:2:3 the token [hidden] or [hidden] is too weak")
}

func TestWhatIsGeneratedOrLookedUpMakesAnErrorConfidential(t *testing.T) {
	generating := oneTemplate(t, `{{ fail (print "bad " (uuidv4 | replace "-" "QQ")) }}`)
	err := failure(t, generating)
	says(t, err, "a.yaml:1", "bad [hidden]")
	hides(t, err, "QQ")

	asking := oneTemplate(t, `{{ (lookup "v1" "Secret" "a" "b").key | b64dec | mustFromJson }}{{ fail "x" }}`)
	asking.Answers = []lookupAnswer{{lookup{"v1", "Secret", "a", "b"}, json.RawMessage(`{"key": "wqc="}`)}}
	err = failure(t, asking)
	says(t, err, "a.yaml:1", "mustFromJson")
	hides(t, err, "character")
}

func TestNoStepShowsAConfidentialValue(t *testing.T) {
	const secret = "x/templates/HUSH"
	for step, change := range map[string]func(*chartRequest){
		"not a YAML map":       func(r *chartRequest) { r.Values = []string{"a: 1\nb: *HUSH"} },
		"do not fit the chart": func(r *chartRequest) { r.Values = []string{"word: " + secret} },
		"a template fails":     func(r *chartRequest) { r.Values = []string{"text: '{{ " + secret + "'"} },
		"patch 1 is not valid": func(r *chartRequest) { r.Patches = []patch{{Patch: "metadata: {namespace: HUSH}"}} },
		"patch 1 does not apply": func(r *chartRequest) {
			r.Patches = patchesOf(t, `[{target: {}, patch: '[{"op": "remove", "path": "/HUSH"}]'}]`)
		},
		"not a YAML object": func(r *chartRequest) {
			r.Values, r.Patches = []string{"text: '*HUSH'"}, patchesOf(t, `[{target: {}, patch: '{kind: A, metadata: {name: a}}'}]`)
		},
	} {
		request := requestFor(t, files{
			"values.yaml":        "text: plain",
			"values.schema.json": `{"properties": {"word": {"pattern": "^a"}}}`,
			"templates/a.yaml":   "kind: Toy\ntext: {{ tpl .Values.text . }}",
		})
		change(request)
		says(t, failure(t, request), step, "HUSH")
		request.Confidential = true
		says(t, failure(t, request), step)
		hides(t, failure(t, request), "HUSH")
	}
}

func TestALongMessageKeepsItsStartAndItsEndOnOneLine(t *testing.T) {
	message := oneLine("start\n  " + strings.Repeat("é", 2000) + " cause\n")
	says(t, errors.New(message), "start é", "é ... é", "é cause")
	equal(t, len(message) < messageLimit+10, true)
}
