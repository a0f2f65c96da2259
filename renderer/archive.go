package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

const (
	archiveLimitMiB  = 8
	unpackedLimitMiB = 100
	fileLimit        = 20_000
	nestingLimit     = 10
)

type inspectRequest struct {
	Archive []byte
}

type chartInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

func inspectChart(request *inspectRequest) (chartInfo, error) {
	loaded, err := loadChart(request.Archive)
	if err != nil {
		return chartInfo{}, err
	}
	return infoOf(loaded), nil
}

func infoOf(loaded *chart.Chart) chartInfo {
	return chartInfo{Name: loaded.Name(), Version: loaded.Metadata.Version}
}

// loadChart unpacks an archive in memory, and checks that it is a chart that can be installed.
func loadChart(archive []byte) (*chart.Chart, error) {
	if len(archive) > archiveLimitMiB<<20 {
		return nil, fmt.Errorf("the chart's archive is past the limit of %d MiB", archiveLimitMiB)
	}
	if err := new(archiveCheck).check(bytes.NewReader(archive), 0); err != nil {
		return nil, fmt.Errorf("the chart's archive cannot be unpacked: %w", err)
	}
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("the archive is not a valid chart: %w", err)
	}
	if version := loaded.Metadata.APIVersion; version != chart.APIVersionV1 && version != chart.APIVersionV2 {
		return nil, fmt.Errorf("the chart has the apiVersion %q, and only v1 and v2 are supported", version)
	}
	if loaded.Metadata.Type == "library" {
		return nil, fmt.Errorf("%s is a library chart, which cannot be installed", loaded.Name())
	}
	if missing := missingDependencies(loaded); len(missing) > 0 {
		return nil, fmt.Errorf("the archive lacks the dependencies %s, and Outfitter does not fetch them; "+
			"package the chart with `helm package --dependency-update`", strings.Join(missing, ", "))
	}
	return loaded, nil
}

func missingDependencies(loaded *chart.Chart) (missing []string) {
	for _, wanted := range loaded.Metadata.Dependencies {
		isWanted := func(subchart *chart.Chart) bool { return subchart.Name() == wanted.Name }
		if !slices.ContainsFunc(loaded.Dependencies(), isWanted) {
			missing = append(missing, wanted.Name)
		}
	}
	return missing
}

// archiveCheck counts an archive and its packed subcharts together. Helm's loader limits each on its
// own, counts no files, and reads links and devices as empty files.
type archiveCheck struct {
	files int
	bytes int64
}

func (c *archiveCheck) check(archive io.Reader, depth int) error {
	if depth > nestingLimit {
		return fmt.Errorf("its subcharts are nested more than %d deep", nestingLimit)
	}
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return errors.New("it is not a gzipped tar")
	}
	entries := tar.NewReader(unzipped)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := c.checkEntry(entry); err != nil {
			return err
		}
		if isPackedSubchart(withSlashes(entry.Name)) {
			if err := c.check(entries, depth+1); err != nil {
				return fmt.Errorf("%s: %w", entry.Name, err)
			}
		}
	}
}

func (c *archiveCheck) checkEntry(entry *tar.Header) error {
	name := withSlashes(entry.Name)
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return fmt.Errorf("the path %q is absolute or has `..`", entry.Name)
	}
	switch entry.Typeflag {
	case tar.TypeDir, tar.TypeXGlobalHeader:
		return nil
	case tar.TypeReg:
	case tar.TypeSymlink, tar.TypeLink:
		if leavesTree(entry) {
			return fmt.Errorf("the link %q leaves the archive", entry.Name)
		}
	default:
		return fmt.Errorf("%q is a device or another special file", entry.Name)
	}
	if c.files++; c.files > fileLimit {
		return fmt.Errorf("it is past the limit of %d files", fileLimit)
	}
	if entry.Size > unpackedLimitMiB<<20-c.bytes {
		return fmt.Errorf("it is past the limit of %d MiB", unpackedLimitMiB)
	}
	c.bytes += entry.Size
	return nil
}

func leavesTree(link *tar.Header) bool {
	// A hard link starts from the root, and a symbolic link from its own folder.
	from := "."
	if link.Typeflag == tar.TypeSymlink {
		from = path.Dir(link.Name)
	}
	return path.IsAbs(link.Linkname) || strings.HasPrefix(path.Join(from, link.Linkname)+"/", "../")
}

// isPackedSubchart follows Helm's loader, which ignores names that start with `_` or a dot.
func isPackedSubchart(name string) bool {
	folder, file := path.Split(path.Clean(name))
	return path.Base(folder) == "charts" && path.Ext(file) == ".tgz" && strings.IndexAny(file, "_.") != 0
}

// withSlashes reads a name as Helm does, which also takes archives from Windows.
func withSlashes(name string) string {
	return strings.ReplaceAll(name, `\`, "/")
}
