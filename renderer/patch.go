package main

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/api/filters/patchjson6902"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
)

var resources = provider.NewDefaultDepProvider().GetResourceFactory()

// patch is an entry of `patches`, as in a kustomization.
type patch struct {
	Patch  string
	Target *types.Selector
}

// object is something that patches may change. A deleted one has an empty resource.
type object struct {
	resource  *resource.Resource
	isPatched bool
}

// edit is one change, with the objects that it applies to.
type edit struct {
	// target is nil for a strategic merge patch that names its object itself.
	target *types.Selector
	// merge is nil for a JSON patch.
	merge      *resource.Resource
	operations patchjson6902.Filter
}

// applyPatches gives kustomize one object at a time. A whole kustomization would refuse what charts
// often have: a hook with the name of another object, or with no name at all.
func applyPatches(patches []patch, objects []*object) error {
	for index, patch := range patches {
		edits, err := patch.parse()
		if err != nil {
			return failed(fmt.Sprintf("patch %d is not valid", index+1), err)
		}
		for _, edit := range edits {
			matches, err := edit.applyToAll(objects)
			if err != nil {
				return failed(fmt.Sprintf("patch %d does not apply", index+1), err)
			}
			// Without objects, the caller only wants the patches checked.
			if matches == 0 && edit.target == nil && len(objects) > 0 {
				step := fmt.Sprintf("patch %d has no target, and names an object that is not there", index+1)
				return failed(step, errors.New(describe(edit.merge)))
			}
		}
	}
	for _, object := range objects {
		if object.isPatched && !object.isDeleted() {
			object.resource.RemoveBuildAnnotations()
		}
	}
	return nil
}

func (p patch) parse() ([]edit, error) {
	if err := checkTarget(p.Target); err != nil {
		return nil, err
	}
	text := strings.TrimSpace(p.Patch)
	merges, mergeErr := resources.SliceFromBytes([]byte(text))
	if mergeErr == nil {
		return mergeEdits(merges, p.Target)
	}
	operations := patchjson6902.Filter{Patch: text}
	if _, err := operations.Filter(nil); err != nil {
		return nil, fmt.Errorf("it is neither a list of JSON patch operations nor a strategic merge patch (%w)", mergeErr)
	}
	if p.Target == nil {
		return nil, refused("a JSON patch needs a target")
	}
	return []edit{{target: p.Target, operations: operations}}, nil
}

func mergeEdits(merges []*resource.Resource, target *types.Selector) (edits []edit, err error) {
	if len(merges) == 0 {
		return nil, refused("it is empty")
	}
	if len(merges) > 1 && target != nil {
		return nil, refused("with a target, it may have only one document")
	}
	for _, merge := range merges {
		edits = append(edits, edit{target: target, merge: merge})
	}
	return edits, nil
}

func checkTarget(target *types.Selector) error {
	if target == nil {
		return nil
	}
	_, patternErr := types.NewSelectorRegex(target)
	_, labelErr := labels.Parse(target.LabelSelector)
	_, annotationErr := labels.Parse(target.AnnotationSelector)
	return errors.Join(patternErr, labelErr, annotationErr)
}

func (e edit) applyToAll(objects []*object) (matches int, err error) {
	for _, object := range objects {
		if object.isDeleted() {
			continue
		}
		name := describe(object.resource)
		isMatch, err := e.apply(object.resource)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
		if isMatch {
			object.isPatched = true
			matches++
		}
	}
	return matches, nil
}

func (e edit) apply(subject *resource.Resource) (isMatch bool, err error) {
	alone := resmap.NewFactory(resources).FromResource(subject)
	var selected []*resource.Resource
	if e.target == nil {
		selected = alone.GetMatchingResourcesByAnyId(e.merge.OrgId().Equals)
	} else if selected, err = alone.Select(*e.target); err != nil {
		return false, err
	}
	if len(selected) == 0 {
		return false, nil
	}
	if e.merge != nil {
		return true, alone.ApplySmPatch(resource.MakeIdSet(selected), e.merge)
	}
	// Kustomize notes the name in annotations. So a later patch finds a renamed object, and this one
	// can add an annotation to an object that had none.
	if subject.GetName() != "" {
		subject.StorePreviousId()
	}
	return true, subject.ApplyFilter(e.operations)
}

func (o *object) isDeleted() bool {
	return o.resource.IsNilOrEmpty()
}

func describe(subject *resource.Resource) string {
	return subject.GetKind() + " " + subject.GetName()
}
