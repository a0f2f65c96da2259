package main

import (
	"encoding/json"
	"runtime/debug"
	"slices"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"sigs.k8s.io/yaml"
)

// capabilities is Helm's `.Capabilities`, with a list of APIs that notes how it is used.
type capabilities struct {
	KubeVersion common.KubeVersion
	APIVersions apiList
	HelmVersion any
}

// apiList must be a plain slice, since charts also give it to `has`, `range` and `deepCopy`. So it
// keeps its notes in apiUse.
type apiList []string

// apiUse is about the current rendering. The process has only one at a time.
var apiUse apiNotes

type apiNotes struct {
	// supplied are the APIs that are in the list whatever the cluster has.
	supplied []string
	asked    map[string]bool
	printed  bool
}

func (list apiList) Has(api string) bool {
	has := slices.Contains(list, api)
	if !slices.Contains(apiUse.supplied, api) {
		apiUse.asked[api] = has
	}
	return has
}

// MarshalJSON sees a `toYaml` or `toJson` of anything that holds the list.
func (list apiList) MarshalJSON() ([]byte, error) {
	apiUse.printed = true
	return json.Marshal([]string(list))
}

// newCapabilities describes the cluster, and fails if the chart does not support its version.
func newCapabilities(request *chartRequest, root *chart.Chart, crds []document) (*capabilities, error) {
	version := &common.DefaultCapabilities.KubeVersion
	if request.KubeVersion != "" {
		var err error
		if version, err = common.ParseKubeVersion(request.KubeVersion); err != nil {
			return nil, refused("%q is not a Kubernetes version", request.KubeVersion)
		}
	}
	if needed := root.Metadata.KubeVersion; needed != "" && !chartutil.IsCompatibleRange(needed, version.String()) {
		return nil, refused("the chart's kubeVersion is %q, and the cluster has Kubernetes %s", needed, version.Version)
	}

	supplied, err := apisOfCRDs(crds)
	if err != nil {
		return nil, err
	}
	if request.WithDefaultAPIs {
		supplied = append(supplied, common.DefaultVersionSet...)
	}
	apiUse = apiNotes{supplied: supplied, asked: map[string]bool{}}
	apis := slices.Concat(request.APIVersions, supplied)
	slices.Sort(apis)

	helm := common.DefaultCapabilities.HelmVersion
	helm.Version = helmVersion()
	return &capabilities{KubeVersion: *version, APIVersions: slices.Compact(apis), HelmVersion: helm}, nil
}

// apisOfCRDs lists what a cluster serves once it has these CRDs.
func apisOfCRDs(crds []document) (apis []string, err error) {
	for _, document := range crds {
		var crd struct {
			Spec struct {
				Group    string
				Names    struct{ Kind string }
				Versions []struct {
					Name   string
					Served bool
				}
			}
		}
		if err := yaml.Unmarshal([]byte(document.Text), &crd); err != nil {
			return nil, document.isNotYAML(err)
		}
		for _, version := range crd.Spec.Versions {
			if api := crd.Spec.Group + "/" + version.Name; version.Served {
				apis = append(apis, api, api+"/"+crd.Spec.Names.Kind)
			}
		}
	}
	return apis, nil
}

// helmVersion is the linked version. Helm's own constant lacks the patch number.
func helmVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "helm.sh/helm/v4" {
				return module.Version
			}
		}
	}
	return common.DefaultCapabilities.HelmVersion.Version
}
