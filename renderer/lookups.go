package main

import (
	"encoding/json"
	"errors"
	"slices"

	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// Each lookup costs a request to the cluster.
const lookupLimit = 1000

type lookup struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}

type lookupAnswer struct {
	Lookup lookup
	Answer json.RawMessage
}

// lookups gives a chart the answers that the daemon has, and collects the questions that it has not.
type lookups struct {
	answers map[lookup]json.RawMessage
	used    []lookup
	open    []lookup
}

func newLookups(answers []lookupAnswer) *lookups {
	byLookup := map[lookup]json.RawMessage{}
	for _, each := range answers {
		byLookup[each.Lookup] = each.Answer
	}
	return &lookups{answers: byLookup, used: []lookup{}}
}

func (l *lookups) anyOpen() bool {
	return len(l.open) > 0
}

// lookup reads an open question as "not found", so that one run finds as many questions as it can.
func (l *lookups) lookup(apiVersion, kind, namespace, name string) (map[string]any, error) {
	if len(l.used)+len(l.open) > lookupLimit {
		return nil, errors.New("too many lookups")
	}
	question := lookup{APIVersion: apiVersion, Kind: kind, Namespace: namespace, Name: name}
	object := map[string]any{}
	answer, isAnswered := l.answers[question]
	if !isAnswered {
		l.open = appendOnce(l.open, question)
		return object, nil
	}
	l.used = appendOnce(l.used, question)
	// As from a cluster, each call gets an object of its own, in which whole numbers are integers.
	err := kubejson.Unmarshal(answer, &object)
	return object, err
}

func appendOnce(list []lookup, question lookup) []lookup {
	if slices.Contains(list, question) {
		return list
	}
	return append(list, question)
}
