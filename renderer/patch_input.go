package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

type patchRequest struct {
	Manifests    []json.RawMessage
	Patches      []patch
	Confidential bool
}

// patchManifests patches the manifests of a source that is no chart.
func patchManifests(request *patchRequest) (patched []json.RawMessage, err error) {
	kinds := vocabulary{}
	defer func() {
		if err != nil && request.Confidential {
			err = kinds.redact(err)
		}
	}()
	objects := make([]*object, len(request.Manifests))
	for index, manifest := range request.Manifests {
		if objects[index], err = objectOf(manifest); err != nil {
			return nil, failed(fmt.Sprintf("manifest %d is not an object", index+1), err)
		}
		kinds.add(objects[index].resource.GetKind())
	}
	if err := applyPatches(request.Patches, objects); err != nil {
		return nil, err
	}
	patched = []json.RawMessage{}
	size := 0
	for index, object := range objects {
		manifest := request.Manifests[index]
		if object.isPatched && object.isDeleted() {
			continue
		}
		if object.isPatched {
			if manifest, err = object.resource.MarshalJSON(); err != nil {
				return nil, failed(fmt.Sprintf("manifest %d is not valid after its patches", index+1), err)
			}
		}
		patched = append(patched, manifest)
		size += len(manifest)
	}
	return patched, checkOutputSize(size)
}

// patchDocuments patches the groups of a chart's output in place. They go together, since a patch
// without a target must find its object in one of them.
func patchDocuments(patches []patch, groups ...*[]document) error {
	if len(patches) == 0 {
		return nil
	}
	var all []*object
	objectsOf := map[*document][]*object{}
	for _, group := range groups {
		for index := range *group {
			document := &(*group)[index]
			objects, err := parseObjects(document.Text)
			if err != nil {
				return document.isNotYAML(err)
			}
			objectsOf[document] = objects
			all = append(all, objects...)
		}
	}
	if err := applyPatches(patches, all); err != nil {
		return err
	}
	for _, group := range groups {
		patched := []document{}
		for index, original := range *group {
			documents, err := rewrite(original, objectsOf[&(*group)[index]])
			if err != nil {
				return original.isNotYAML(err)
			}
			patched = append(patched, documents...)
		}
		*group = patched
	}
	return nil
}

// parseObjects reads YAML as Helm does, where `yes` is true, and not as kustomize does. A list gives
// its items.
func parseObjects(text string) (objects []*object, err error) {
	manifest, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return nil, err
	}
	var list struct {
		Kind  string
		Items []json.RawMessage
	}
	manifests := []json.RawMessage{manifest}
	if json.Unmarshal(manifest, &list) == nil && strings.HasSuffix(list.Kind, "List") && list.Items != nil {
		manifests = list.Items
	}
	for _, manifest := range manifests {
		object, err := objectOf(manifest)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func objectOf(manifest json.RawMessage) (*object, error) {
	fields := map[string]any{}
	if err := kubejson.Unmarshal(manifest, &fields); err != nil {
		return nil, err
	}
	parsed, err := resources.FromMap(fields)
	return &object{resource: parsed}, err
}

// rewrite keeps the text of a document that no patch has matched.
func rewrite(original document, objects []*object) (documents []document, err error) {
	if !slices.ContainsFunc(objects, func(each *object) bool { return each.isPatched }) {
		return []document{original}, nil
	}
	for _, object := range objects {
		if object.isDeleted() {
			continue
		}
		text, err := object.resource.AsYAML()
		if err != nil {
			return nil, err
		}
		documents = append(documents, document{Name: original.Name, Text: string(text)})
	}
	return documents, nil
}
