package main

import "testing"

func TestTheHighestVersionInARangeIsPicked(t *testing.T) {
	candidates := []string{"0.9.0", "0.11.0", "0.10.0", "latest", "1.0.0_up2", "1.0.0_up3", "1.0.0_up10", "v1.2.3", "2.0.0-rc.1"}
	for allowed, want := range map[string]string{
		"0.*":            "0.11.0",
		"~0.9 || 0.10.x": "0.10.0",
		">=0.1.0 <1.1.0": "1.0.0_up10",
		"1.0.0+up2":      "1.0.0_up2",
		"1.2.3":          "v1.2.3",
		"*":              "v1.2.3",
		">=1.0.0-0":      "2.0.0-rc.1",
	} {
		got, err := pickVersion(&versionRequest{Range: allowed, Candidates: candidates})
		succeed(t, err)
		equal(t, *got, want)
	}
	none, err := pickVersion(&versionRequest{Range: "3.x", Candidates: candidates})
	succeed(t, err)
	equal(t, none, nil)
	for _, invalid := range []string{"", "latest", ">>1"} {
		_, err = pickVersion(&versionRequest{Range: invalid})
		says(t, err, "is not a version or a range")
	}
}
