package main

import (
	"archive/tar"
	"fmt"
	"strings"
	"testing"
)

func TestAnArchiveThatBreaksARuleIsRefused(t *testing.T) {
	withEntry := func(header tar.Header) []byte { return pack(t, files{}, header) }
	sound := pack(t, files{"values.yaml": "a: 1"})
	for cause, archive := range map[string][]byte{
		"not a gzipped tar":              []byte("kind: ConfigMap"),
		"unexpected EOF":                 sound[:len(sound)/2],
		"past the limit of 8 MiB":        make([]byte, 8<<20+1),
		`"/etc/motd" is absolute`:        withEntry(tar.Header{Name: "/etc/motd"}),
		`"demo/a/../b" is absolute`:      withEntry(tar.Header{Name: "demo/a/../b"}),
		"is a device":                    withEntry(tar.Header{Name: "demo/null", Typeflag: tar.TypeChar}),
		`"demo/up" leaves the archive`:   withEntry(tar.Header{Name: "demo/up", Typeflag: tar.TypeSymlink, Linkname: "../.."}),
		`"demo/root" leaves the archive`: withEntry(tar.Header{Name: "demo/root", Typeflag: tar.TypeSymlink, Linkname: "/a"}),
		`"demo/hard" leaves the archive`: withEntry(tar.Header{Name: "demo/hard", Typeflag: tar.TypeLink, Linkname: "../a"}),
		"not a valid chart":              pack(t, files{"Chart.yaml": "name: demo"}),
		"only v1 and v2":                 pack(t, files{"Chart.yaml": "{apiVersion: v3, name: demo, version: 1.0.0}"}),
		"is a library chart":             pack(t, files{"Chart.yaml": "{apiVersion: v2, name: demo, version: 1.0.0, type: library}"}),
		"lacks the dependencies cache": pack(t, files{
			"Chart.yaml": "{apiVersion: v2, name: demo, version: 1.0.0, dependencies: [{name: cache}]}",
		}),
	} {
		_, err := loadChart(archive)
		says(t, err, cause)
	}
}

func TestALinkWithinTheArchiveIsAllowed(t *testing.T) {
	link := tar.Header{Name: "demo/docs/metadata", Typeflag: tar.TypeSymlink, Linkname: "../Chart.yaml"}
	info, err := inspectChart(&inspectRequest{pack(t, files{}, link)})
	succeed(t, err)
	equal(t, info, chartInfo{Name: "demo", Version: "1.0.0"})
}

func TestPackedSubchartsCountTowardsTheLimits(t *testing.T) {
	twice := func(count int, content string) error {
		subchart := files{}
		for index := range count {
			subchart[fmt.Sprint(index)] = content
		}
		packed := pack(t, subchart)
		_, err := loadChart(packed)
		succeed(t, err)
		_, err = loadChart(pack(t, files{"charts/a.tgz": string(packed), "charts/b.tgz": string(packed)}))
		return err
	}
	says(t, twice(10_000, ""), "past the limit of 20000 files")
	says(t, twice(13, strings.Repeat("0", 4<<20)), "past the limit of 100 MiB")

	nested := pack(t, files{})
	for range nestingLimit + 1 {
		nested = pack(t, files{"charts/a.tgz": string(nested)})
	}
	_, err := loadChart(nested)
	says(t, err, "nested more than 10 deep")
}
