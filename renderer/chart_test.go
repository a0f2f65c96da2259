package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestValuesAreMergedInOrderAndANullRemovesADefault(t *testing.T) {
	request := requestFor(t, files{
		"values.yaml":      "{kept: 1, gone: 1, nested: {a: 1, b: 1}}",
		"templates/a.yaml": "{{ toJson .Values }} {{ .Values.large }}",
	})
	request.Values = []string{"{nested: {a: 2, c: 2}, large: 10000000}", "", "{nested: {c: 3}, gone: null}"}
	equal(t, textOf(rendered(t, request)), `{"kept":1,"large":10000000,"nested":{"a":2,"b":1,"c":3}} 1e+07`)
}

func TestValuesOnOneLongLineAreNotLost(t *testing.T) {
	request := oneTemplate(t, "{{ len .Values.a }}")
	request.Values = []string{"a: " + strings.Repeat("x", 4093)}
	equal(t, textOf(rendered(t, request)), "4093")
}

func TestTheOutputIsSplitIntoDocumentsWithoutNotesOrHelpers(t *testing.T) {
	chart := rendered(t, requestFor(t, files{
		"templates/b.yaml":     "---\nfirst: |\n  line\n---\n\nsecond: {{ .Release.Name }}",
		"templates/a.yaml":     "ends: in a brace {",
		"templates/empty.yaml": "{{ if false }}no{{ end }}\n",
		"templates/_help.tpl":  "helper",
		"templates/NOTES.txt":  "notes",
		"crds/one.yaml":        "kind: One\n---\nkind: '{{ Two }}'",
		"crds/README.md":       "words",
	}))
	equal(t, chart.Templates, []document{
		{"demo/templates/a.yaml", "ends: in a brace {\n"},
		{"demo/templates/b.yaml", "first: |\n  line\n"},
		{"demo/templates/b.yaml", "second: shop\n"},
	})
	equal(t, texts(chart.CRDs), []string{"kind: One", "kind: '{{ Two }}'"})
}

func TestSubchartsFollowTheirConditionsAndAliases(t *testing.T) {
	request := requestFor(t, files{
		"Chart.yaml": `{apiVersion: v2, name: demo, version: 1.0.0, dependencies: [
			{name: db, version: 1.x, alias: left}, {name: db, version: 1.x, alias: right},
			{name: db, version: 1.x, alias: spare, condition: spare.enabled}]}`,
		"charts/db/Chart.yaml":       "{apiVersion: v2, name: db, version: 1.0.0}",
		"charts/db/templates/a.yaml": "{{ randAlpha 20 }}",
	})
	request.Values = []string{"spare: {enabled: false}"}
	documents := rendered(t, request).Templates
	equal(t, len(documents), 2)
	equal(t, documents[1].Name, "demo/charts/right/templates/a.yaml")
	differ(t, documents[0].Text, documents[1].Text)
}

func TestAChartSeesItsReleaseAndTheLinkedHelm(t *testing.T) {
	request := oneTemplate(t, `{{ .Release.Namespace }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}`+
		` {{ semverCompare ">=3.9.0" .Capabilities.HelmVersion.Version }}`)
	request.Release.IsInstall, request.Release.Revision = false, 4
	equal(t, textOf(rendered(t, request)), "addons false true 4 true")
	request.Release.Name = strings.Repeat("a", 54)
	says(t, failure(t, request), "release name")
}

func TestKubeVersionFailsOnlyOlderClusters(t *testing.T) {
	request := requestFor(t, files{
		"Chart.yaml":       "{apiVersion: v2, name: demo, version: 1.0.0, kubeVersion: '>=1.30.0-0'}",
		"templates/a.yaml": "{{ .Capabilities.KubeVersion.GitVersion }} {{ .Capabilities.KubeVersion.Minor }}",
	})
	request.KubeVersion = "v1.30.2-eks-1a2b"
	equal(t, textOf(rendered(t, request)), "v1.30.2-eks-1a2b 30")
	request.KubeVersion, request.Confidential = "v1.29.9+k3s1", true
	says(t, failure(t, request), ">=1.30.0-0", "v1.29.9+k3s1")
	request.KubeVersion = "newest"
	says(t, failure(t, request), "not a Kubernetes version")
}

func TestValuesAreCheckedAgainstTheSchema(t *testing.T) {
	request := requestFor(t, files{"values.schema.json": `{"properties": {"replicas": {"type": "integer"}}}`})
	request.Values = []string{"replicas: 2"}
	rendered(t, request)
	request.Values = []string{"replicas: many"}
	says(t, failure(t, request), "/replicas", "want integer")
}

func TestQuestionsAboutAPIsAreReportedUnlessTheChartSuppliesTheAnswer(t *testing.T) {
	request := requestFor(t, files{
		"crds/a.yaml": "spec: {group: own.io, names: {kind: Toy}, versions: [{name: v1, served: true}, {name: v0}]}",
		"templates/a.yaml": `{{ $copy := deepCopy $ }}{{ range list "there/v1" "apps/v1" "own.io/v1/Toy" "own.io/v0" }}` +
			`{{ $copy.Capabilities.APIVersions.Has . }} {{ end }}`,
	})
	request.APIVersions = []string{"there/v1", "unasked/v1"}
	chart := rendered(t, request)
	equal(t, textOf(chart), "true false true false")
	equal(t, chart.AskedAPIs, map[string]bool{"there/v1": true, "apps/v1": false, "own.io/v0": false})
	equal(t, chart.UsesAllAPIs, false)
	request.WithDefaultAPIs = true
	equal(t, textOf(rendered(t, request)), "true true true false")
}

func TestOtherUsesOfTheAPIsAndOfTheRevisionAreReported(t *testing.T) {
	type uses struct{ allAPIs, revision bool }
	for text, want := range map[string]uses{
		`{{ .Release.Name }} {{ .Capabilities.KubeVersion }}`: {},
		`{{ has "a/v1" .Capabilities.APIVersions }}`:          {allAPIs: true},
		`{{ range .Capabilities.APIVersions}}{{ end }}`:       {allAPIs: true},
		`{{ toYaml $ | sha256sum }}`:                          {allAPIs: true, revision: true},
		`{{ .Release.Revision }}`:                             {revision: true},
		`{{ toYaml .Release }}`:                               {revision: true},
		`{{ now }}`:                                           {revision: true},
	} {
		inValues := oneTemplate(t, "{{ tpl .Values.text . }}")
		inValues.Values = []string{"text: " + string(mustJSON(text))}
		for _, request := range []*chartRequest{oneTemplate(t, text), inValues} {
			chart := rendered(t, request)
			if got := (uses{chart.UsesAllAPIs, chart.UsesRevision}); got != want {
				t.Errorf("%s: got %+v, want %+v", text, got, want)
			}
		}
	}
}

func TestEveryFunctionOfTimeReadsTheStoredTime(t *testing.T) {
	chart := rendered(t, oneTemplate(t, `{{ $before := now | dateModify "-3h" }}{{ now | date "2006 15h" }} {{ date "2006" "" }} `+
		`{{ dateInZone "15h" now "Asia/Tokyo" }} {{ htmlDate nil }} {{ htmlDate 0 }} {{ ago $before }} {{ durationRound $before }}`))
	equal(t, textOf(chart), "2030 12h 2030 21h 2030-05-06 1970-01-01 3h0m0s 3h")
	equal(t, len(chart.Generated), 0)
}

func TestKeysAndValuesAreSorted(t *testing.T) {
	request := oneTemplate(t, `{{ keys .Values (dict "c" 0) }} {{ values .Values }}`)
	request.Values = []string{"{j: 1, i: 2, h: 3, g: 4, f: 5, e: 6, d: 7, b: 8, a: 9}"}
	equal(t, textOf(rendered(t, request)), "[a b c d e f g h i j] [9 8 7 6 5 4 3 2 1]")
}

func TestLookupsAreAskedUntilAllHaveAnswers(t *testing.T) {
	request := oneTemplate(t, `{{ $index := lookup "v1" "ConfigMap" "a" "index" }}{{ $_ := lookup "v1" "Node" "" "" }}`+
		`{{ $item := lookup "v1" "ConfigMap" "a" $index.data.next }}{{ $_ := set $index "data" 0 }}`+
		`{{ $item.count }} {{ (lookup "v1" "ConfigMap" "a" "index").data.next }}`)
	index, nodes, item := lookup{"v1", "ConfigMap", "a", "index"}, lookup{"v1", "Node", "", ""}, lookup{"v1", "ConfigMap", "a", "item"}
	asks := func() []lookup {
		output, err := renderChart(request)
		succeed(t, err)
		return output.Asks
	}
	answer := func(question lookup, text string) {
		request.Answers = append(request.Answers, lookupAnswer{question, json.RawMessage(text)})
	}
	equal(t, asks(), []lookup{index, nodes})
	answer(index, `{"data": {"next": "item"}}`)
	answer(nodes, `{}`)
	equal(t, asks(), []lookup{item})
	answer(item, `{"count": 10000000}`)
	answer(lookup{Name: "unused"}, `{}`)
	chart := rendered(t, request)
	equal(t, textOf(chart), "10000000 item")
	equal(t, chart.Lookups, []lookup{index, nodes, item})
}

func TestWhatIsPastALimitIsRefused(t *testing.T) {
	for cause, text := range map[string]string{
		"past the limit of 1000 lookups": `{{ range until 1001 }}{{ lookup "v1" "Pod" "a" (print .) }}{{ end }}`,
		"past the limit of 16 MiB":       `{{ repeat 16777217 "x" }}`,
		"a.yaml is not UTF-8":            `{{ b64dec "/w==" }}`,
	} {
		says(t, failure(t, oneTemplate(t, text)), cause)
	}
}
