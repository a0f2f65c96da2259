package main

import (
	"fmt"
	"io/fs"
	"path"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"
)

// The files are not at `/`, where a path with too many `..` would still find them.
const sourceRoot = "/source"

type kustomizationRequest struct {
	Files  map[string][]byte
	Folder string
}

func buildKustomization(request *kustomizationRequest) (string, error) {
	// A kustomization can replace kustomize's global schema, which the next request must not inherit.
	defer openapi.ResetOpenAPI()
	options := krusty.MakeDefaultOptions()
	// This is the default of `kustomize build`.
	options.Reorder = krusty.ReorderOptionUnspecified
	objects, err := krusty.MakeKustomizer(options).Run(newTree(request.Files), path.Join(sourceRoot, request.Folder))
	if needsOutside(err) {
		return "", refused("the kustomization has a remote base or file, which is not fetched; " +
			"copy it into the source, or make it a source of its own")
	}
	if err != nil {
		return "", failed("the kustomization cannot be built", err)
	}
	text, err := objects.AsYaml()
	if err != nil {
		return "", failed("the kustomization's output is not valid", err)
	}
	return string(text), checkOutputSize(len(text))
}

// tree is a file system to read from. Kustomize's own one in memory refuses names such as `v1.21+`,
// so it only supplies the methods that a build does not use.
type tree struct {
	filesys.FileSystem
	files   map[string][]byte
	folders map[string]bool
}

func newTree(files map[string][]byte) tree {
	result := tree{filesys.MakeFsInMemory(), map[string][]byte{}, map[string]bool{sourceRoot: true}}
	for name, content := range files {
		name = path.Join(sourceRoot, name)
		result.files[name] = content
		for folder := path.Dir(name); !result.folders[folder]; folder = path.Dir(folder) {
			result.folders[folder] = true
		}
	}
	return result
}

func (t tree) ReadFile(name string) ([]byte, error) {
	if content, exists := t.files[path.Clean(name)]; exists {
		return content, nil
	}
	if t.folders[path.Clean(name)] {
		return nil, fmt.Errorf("%s is a folder", name)
	}
	return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
}

// CleanedAbs splits a path into its folder and its file, which is empty if the path is a folder.
func (t tree) CleanedAbs(name string) (filesys.ConfirmedDir, string, error) {
	name = path.Clean(name)
	if t.folders[name] {
		return filesys.ConfirmedDir(name), "", nil
	}
	_, err := t.ReadFile(name)
	return filesys.ConfirmedDir(path.Dir(name)), path.Base(name), err
}
