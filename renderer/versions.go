package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

type versionRequest struct {
	Range      string
	Candidates []string
}

// pickVersion returns the highest candidate in the range as it is spelled, or nil.
func pickVersion(request *versionRequest) (*string, error) {
	allowed, err := semver.NewConstraint(request.Range)
	if err != nil {
		return nil, fmt.Errorf("%q is not a version or a range in Helm's syntax, such as 1.2.x or >=1.2.0 <2.0.0", request.Range)
	}
	var best *string
	var highest *semver.Version
	for _, candidate := range request.Candidates {
		// An OCI tag cannot have a `+`, so Helm writes `_` for it.
		spelling := strings.ReplaceAll(candidate, "_", "+")
		// Ranges ignore what follows a `+`, so an exact version must be found by its text.
		if spelling == request.Range {
			return &candidate, nil
		}
		version, err := semver.NewVersion(spelling)
		if err != nil || !allowed.Check(version) {
			continue
		}
		// The text settles a tie, so that the order of the candidates does not matter. The longer
		// comes later, as +up10 does after +up9.
		if best == nil || cmp.Or(version.Compare(highest), len(candidate)-len(*best), cmp.Compare(candidate, *best)) > 0 {
			best, highest = &candidate, version
		}
	}
	return best, nil
}
