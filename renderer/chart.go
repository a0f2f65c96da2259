package main

import (
	"fmt"
	"maps"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	valuesutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
)

// The daemon's ChartRequest and RenderedChart explain the fields of these types.
type chartRequest struct {
	Archive         []byte
	Values          []string
	Patches         []patch
	Release         release
	KubeVersion     string
	APIVersions     []string
	WithDefaultAPIs bool
	Answers         []lookupAnswer
	Generated       generatedValues
	StoredAt        time.Time
	Clock           time.Time
	Confidential    bool
}

type release struct {
	Name      string
	Namespace string
	IsInstall bool
	Revision  int
}

// chartOutput has one of its fields set.
type chartOutput struct {
	Asks     []lookup       `json:"asks,omitempty"`
	Rendered *renderedChart `json:"rendered,omitempty"`
}

type renderedChart struct {
	Info         chartInfo       `json:"info"`
	Templates    []document      `json:"templates"`
	CRDs         []document      `json:"crds"`
	AskedAPIs    map[string]bool `json:"askedApis"`
	UsesAllAPIs  bool            `json:"usesAllApis"`
	UsesRevision bool            `json:"usesRevision"`
	Lookups      []lookup        `json:"lookups"`
	Generated    generatedValues `json:"generated"`
	RenewAt      time.Time       `json:"renewAt,omitzero"`
}

// rendering is one run of a chart.
type rendering struct {
	request   *chartRequest
	chart     *chart.Chart
	lookups   *lookups
	generator *generator
	clock     *stoppedClock
}

func renderChart(request *chartRequest) (chartOutput, error) {
	loaded, err := loadChart(request.Archive)
	if err != nil {
		return chartOutput{}, err
	}
	lookups := newLookups(request.Answers)
	run := rendering{
		request:   request,
		chart:     loaded,
		lookups:   lookups,
		generator: newGenerator(request.Generated, request.Clock, lookups.anyOpen),
		clock:     &stoppedClock{now: request.StoredAt},
	}
	rendered, err := run.render()
	switch {
	case len(lookups.used)+len(lookups.open) > lookupLimit:
		return chartOutput{}, fmt.Errorf("the chart is past the limit of %d lookups", lookupLimit)
	case lookups.anyOpen():
		// An error is dropped here, since an answer may be all that the template lacked.
		return chartOutput{Asks: lookups.open}, nil
	case err != nil && run.isConfidential():
		return chartOutput{}, vocabularyOf(loaded, request.Values).redact(err)
	}
	return chartOutput{Rendered: rendered}, err
}

func (r *rendering) isConfidential() bool {
	return r.request.Confidential || len(r.generator.used) > 0 || len(r.lookups.used) > 0
}

// render takes the steps of `helm install`, up to the point where that would reach a cluster.
func (r *rendering) render() (*renderedChart, error) {
	values, err := mergeValues(r.request.Values)
	if err != nil {
		return nil, err
	}
	// A patch that is not valid is reported before anything generated makes the error confidential.
	if err := applyPatches(r.request.Patches, nil); err != nil {
		return nil, err
	}
	if err := chartutil.ProcessDependencies(r.chart, values); err != nil {
		return nil, failed("the subcharts cannot be set up", err)
	}
	crds, err := crdDocuments(r.chart)
	if err != nil {
		return nil, err
	}
	capabilities, err := newCapabilities(r.request, r.chart, crds)
	if err != nil {
		return nil, err
	}
	scope, err := r.scope(values, capabilities)
	if err != nil {
		return nil, err
	}
	mentions := mentionsOf(r.chart, scope["Values"])
	templates, err := r.execute(scope)
	if err != nil || r.lookups.anyOpen() {
		return nil, err
	}
	if err := patchDocuments(r.request.Patches, &templates, &crds); err != nil {
		return nil, err
	}
	if err := checkOutputSize(sizeOf(templates) + sizeOf(crds)); err != nil {
		return nil, err
	}
	usesAllAPIs := mentions.listOfAPIs || apiUse.printed
	if usesAllAPIs {
		for _, version := range mentions.undiscovered(r.request.APIVersions) {
			apiUse.asked[version+"/*"] = false
		}
	}
	return &renderedChart{
		Info:        infoOf(r.chart),
		Templates:   templates,
		CRDs:        crds,
		AskedAPIs:   apiUse.asked,
		UsesAllAPIs: usesAllAPIs,
		// A chart that has printed the list of APIs may have printed its whole scope.
		UsesRevision: mentions.revision || r.clock.wasRead || apiUse.printed,
		Lookups:      r.lookups.used,
		Generated:    r.generator.used,
		RenewAt:      r.generator.used.firstRenewal(),
	}, nil
}

func mergeValues(documents []string) (map[string]any, error) {
	merged := map[string]any{}
	for index, text := range documents {
		// Helm's reader can lose a last line that has no line break.
		values, err := loader.LoadValues(strings.NewReader(strings.TrimSuffix(text, "\n") + "\n"))
		if err != nil {
			return nil, failed(fmt.Sprintf("the values (part %d of %d) are not a YAML map", index+1, len(documents)), err)
		}
		merged = loader.MergeMaps(merged, values)
	}
	return merged, nil
}

// scope is what a template sees as `$`.
func (r *rendering) scope(values map[string]any, capabilities *capabilities) (common.Values, error) {
	release := r.request.Release
	if err := chartutil.ValidateReleaseName(release.Name); err != nil {
		return nil, failed(fmt.Sprintf("Helm does not take the release name %q", release.Name), err)
	}
	options := common.ReleaseOptions{
		Name:      release.Name,
		Namespace: release.Namespace,
		Revision:  release.Revision,
		IsInstall: release.IsInstall,
		IsUpgrade: !release.IsInstall,
	}
	scope, err := valuesutil.ToRenderValues(r.chart, values, options, nil)
	if needsOutside(err) {
		return nil, failed("the chart's schema has a $ref to a file or URL, which is not fetched", err)
	}
	if err != nil {
		return nil, failed("the values do not fit the chart", err)
	}
	scope["Capabilities"] = capabilities
	return scope, nil
}

func (r *rendering) execute(scope common.Values) ([]document, error) {
	functions := template.FuncMap{"lookup": r.lookups.lookup, "keys": sortedKeys, "values": valuesByKey}
	maps.Copy(functions, r.generator.functions())
	maps.Copy(functions, r.clock.functions())
	files, err := engine.Engine{CustomTemplateFuncs: functions}.Render(withFileMarks(r.chart), scope)
	if err != nil {
		return nil, failed("a template fails", err)
	}
	return templateDocuments(files)
}

// withSubcharts lists a chart and all the charts below it.
func withSubcharts(root *chart.Chart) []*chart.Chart {
	all := []*chart.Chart{root}
	for _, subchart := range root.Dependencies() {
		all = append(all, withSubcharts(subchart)...)
	}
	return all
}
