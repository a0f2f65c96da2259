package main

import (
	"maps"
	"slices"
)

// sortedKeys replaces sprig's `keys`, whose order changes from one rendering to the next.
func sortedKeys(dictionaries ...map[string]any) []string {
	keys := []string{}
	for _, dictionary := range dictionaries {
		keys = slices.AppendSeq(keys, maps.Keys(dictionary))
	}
	slices.Sort(keys)
	return keys
}

// valuesByKey replaces sprig's `values`, for the same reason.
func valuesByKey(dictionary map[string]any) []any {
	values := []any{}
	for _, key := range sortedKeys(dictionary) {
		values = append(values, dictionary[key])
	}
	return values
}
