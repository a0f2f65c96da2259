package main

import (
	"strings"
	"testing"
)

func build(folder string, content files) (string, error) {
	request := &kustomizationRequest{Files: map[string][]byte{}, Folder: folder}
	for name, text := range content {
		request.Files[name] = []byte(text)
	}
	return buildKustomization(request)
}

func TestAnOverlayIsBuiltWhateverItsFilesAreCalled(t *testing.T) {
	text, err := build("overlays/prod/", files{
		"release 1.21+/kustomization.yaml": "resources: [a..b.yaml]",
		"release 1.21+/a..b.yaml":          "{apiVersion: v1, kind: Service, metadata: {name: web}}",
		"overlays/prod/motd":               "hello",
		"overlays/prod/kustomization.yaml": `{resources: [../../release 1.21+], namePrefix: prod-,
  configMapGenerator: [{name: motd, files: [motd], options: {disableNameSuffixHash: true}}]}`,
	})
	succeed(t, err)
	equal(t, text, "apiVersion: v1\ndata:\n  motd: hello\nkind: ConfigMap\nmetadata:\n  name: prod-motd\n---\n"+
		"apiVersion: v1\nkind: Service\nmetadata:\n  name: prod-web\n")
}

func TestAKustomizationReadsOnlyItsOwnFilesAndRunsNothing(t *testing.T) {
	for cause, kustomization := range map[string]string{
		"does not exist":            "resources: [../../base]",
		"is not in or below":        "resources: [../outside.yaml]",
		"--enable-helm":             "helmCharts: [{name: demo}]",
		"external plugins disabled": "generators: ['{apiVersion: a.io/v1, kind: Plugin, metadata: {name: a}}']",
	} {
		_, err := build("app", files{
			"app/kustomization.yaml":  kustomization,
			"base/kustomization.yaml": "resources: []",
			"outside.yaml":            settings,
		})
		says(t, err, cause)
	}
	_, err := build("absent", files{})
	says(t, err, "absent: file does not exist")
}

func TestAKustomizationsSchemaDoesNotOutliveIt(t *testing.T) {
	_, err := build("", files{"kustomization.yaml": "{openapi: {path: schema.json}, resources: [a.yaml]}",
		"schema.json": `{"definitions": {}}`, "a.yaml": web})
	succeed(t, err)
	// Without Kubernetes' own schema, this would replace the list of containers.
	patched, err := patchManifests(&patchRequest{Manifests: manifestsOf(t, web), Patches: patchesOf(t,
		`[{target: {}, patch: '{kind: A, metadata: {name: a}, spec: {template: {spec: {containers: [{name: c}]}}}}'}]`)})
	succeed(t, err)
	equal(t, strings.Count(string(patched[0]), "image"), 2)
}
