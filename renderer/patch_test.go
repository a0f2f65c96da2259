package main

import (
	"encoding/json"
	"testing"

	"sigs.k8s.io/yaml"
)

const (
	web = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {tier: front}},
  spec: {replicas: 10000000, template: {spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}}}`
	settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: "yes", b: "010", c: "2030-01-01"}}`
	nameless = `{apiVersion: batch/v1, kind: Job, metadata: {generateName: task-}}`
)

func patchesOf(t *testing.T, text string) (patches []patch) {
	t.Helper()
	succeed(t, yaml.UnmarshalStrict([]byte(text), &patches))
	return patches
}

func manifestsOf(t *testing.T, texts ...string) (manifests []json.RawMessage) {
	t.Helper()
	for _, text := range texts {
		manifest, err := yaml.YAMLToJSON([]byte(text))
		succeed(t, err)
		manifests = append(manifests, manifest)
	}
	return manifests
}

func TestPatchesApplyInOrderToTheirTargets(t *testing.T) {
	patches := patchesOf(t, `
- patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: a, image: new}]}}}}'
- {target: {labelSelector: tier=front}, patch: '[{"op": "replace", "path": "/metadata/name", "value": "site"}]'}
- {target: {name: web}, patch: '- {op: add, path: /metadata/annotations/note, value: found}'}
- {target: {name: 'set.*'}, patch: '{kind: Any, metadata: {name: any}, data: {d: "no"}}'}
- {target: {kind: Job}, patch: '[{"op": "add", "path": "/spec", "value": {"parallelism": 2}}]'}
- {target: {kind: Secret}, patch: '{kind: Secret, metadata: {name: any}, $patch: delete}'}
- {target: {kind: Absent}, patch: '[{"op": "remove", "path": "/nothing"}]'}`)
	login := `{apiVersion: v1, kind: Secret, metadata: {name: login}}`
	patched, err := patchManifests(&patchRequest{Manifests: manifestsOf(t, web, login, settings, nameless), Patches: patches})
	succeed(t, err)
	equal(t, string(mustJSON(patched)), string(mustJSON(manifestsOf(t,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: site, labels: {tier: front}, annotations: {note: found}},
  spec: {replicas: 10000000, template: {spec: {containers: [{name: a, image: new}, {name: b, image: b}]}}}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: "yes", b: "010", c: "2030-01-01", d: "no"}}`,
		`{apiVersion: batch/v1, kind: Job, metadata: {generateName: task-}, spec: {parallelism: 2}}`,
	))))
}

func TestABadPatchIsNamedAlsoWithoutManifests(t *testing.T) {
	for cause, text := range map[string]string{
		"it is empty":                 `{patch: ""}`,
		"it is neither":               `{patch: "just words"}`,
		"a JSON patch needs a target": `{patch: '[{"op": "remove", "path": "/a"}]'}`,
		"only one document":           `{target: {}, patch: "{kind: A, metadata: {name: a}}\n---\n{kind: B, metadata: {name: b}}"}`,
		"regexp":                      `{target: {name: "("}, patch: '{kind: A, metadata: {name: a}}'}`,
		"requirement":                 `{target: {labelSelector: "a in"}, patch: '{kind: A, metadata: {name: a}}'}`,
	} {
		_, err := patchManifests(&patchRequest{Patches: patchesOf(t, `[{patch: '{kind: A, metadata: {name: a}}'}, `+text+`]`)})
		says(t, err, "patch 2 is not valid", cause)
	}
}

func TestAPatchThatDoesNotFitIsAnError(t *testing.T) {
	request := &patchRequest{Manifests: manifestsOf(t, web)}
	request.Patches = patchesOf(t, `[{patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: other}}'}]`)
	_, err := patchManifests(request)
	says(t, err, "names an object that is not there", "Deployment other")

	request.Patches = patchesOf(t, `[{target: {}, patch: '[{"op": "remove", "path": "/spec/HUSH"}]'}]`)
	_, err = patchManifests(request)
	says(t, err, "patch 1 does not apply", "Deployment web", "HUSH")
	request.Confidential = true
	_, err = patchManifests(request)
	equal(t, err.Error(), "patch 1 does not apply: Deployment [hidden]")
}

func TestAChartsPatchesReachHooksListsAndCRDsAndLeaveTheRestAsItIs(t *testing.T) {
	const toy = "kind: Toy\nmetadata:\n  name: a\n"
	request := requestFor(t, files{
		"templates/a.yaml": toy + "on_call: yes\n---\n" + toy + "  annotations: {helm.sh/hook: pre-install}\n---\n# Only a comment",
		"templates/b.yaml": "{kind: List, items: [{kind: Toy, metadata: {name: b}}, {kind: Box, metadata: {name: b}}]}",
		"templates/c.yaml": "kind: Box # untouched",
		"crds/a.yaml":      "{kind: Definition, metadata: {name: gone}}\n---\n{kind: Definition, metadata: {name: kept}}",
	})
	request.Patches = patchesOf(t, `
- {target: {kind: Toy}, patch: '[{"op": "add", "path": "/size", "value": 1}]'}
- patch: '{kind: Definition, metadata: {name: gone}, $patch: delete}'`)
	chart := rendered(t, request)
	equal(t, texts(chart.Templates), []string{
		toy + "on_call: true\nsize: 1",
		"kind: Toy\nmetadata:\n  annotations:\n    helm.sh/hook: pre-install\n  name: a\nsize: 1",
		"# Only a comment",
		"kind: Toy\nmetadata:\n  name: b\nsize: 1",
		"kind: Box\nmetadata:\n  name: b",
		"kind: Box # untouched",
	})
	equal(t, texts(chart.CRDs), []string{"{kind: Definition, metadata: {name: kept}}"})
}
