package main

import (
	"encoding/json"
	"testing"
	"time"
)

const day = 24 * time.Hour

func TestEveryRandomFunctionIsKeptAndDiffersBetweenClusters(t *testing.T) {
	for _, call := range []string{
		`randAlpha 20`, `randAlphaNum 20`, `randAscii 20`, `randBytes 20`, `randNumeric 20`, `randInt 0 1000000000000`,
		`shuffle "abcdefghijklmnopqrstuvwxyz"`, `uuidv4`, `bcrypt "a"`, `htpasswd "a" "b"`, `encryptAES "a" "b"`,
		`genPrivateKey "ed25519"`, `genCA "a" 9`, `genSelfSignedCert "a" nil nil 9`,
		`genSignedCert "a" (list "10.0.0.1") (list "a.b") 9 (genCAWithKey "a" 9 $key)`,
		`genSelfSignedCertWithKey "a" nil nil 9 $key`,
		`genSignedCertWithKey "a" nil nil 9 (genCAWithKey "a" 9 $key) $key`,
	} {
		t.Run(call, func(t *testing.T) {
			request := oneTemplate(t, `{{ $key := genPrivateKey "ecdsa" }}{{ `+call+` | toJson }}`)
			first := rendered(t, request)
			differ(t, textOf(rendered(t, request)), textOf(first))
			request.Generated = first.Generated
			equal(t, rendered(t, request), first)
		})
	}
}

func TestAValueIsKnownByItsFileArgumentsAndPlace(t *testing.T) {
	before := rendered(t, requestFor(t, files{
		"templates/a.yaml":    "{{ randAlpha 20 }}\n---\n{{ randAlpha 20 }}",
		"templates/gone.yaml": "{{ randAlpha 20 }}",
	}))
	upgrade := requestFor(t, files{
		"Chart.yaml":         "{apiVersion: v2, name: demo, version: 2.0.0}",
		"templates/a.yaml":   "{{ randAlpha 21 | trunc 0 }}{{ randAlpha 20 }}\n---\n{{ uuidv4 | trunc 0 }}{{ randAlpha 20 }}",
		"templates/new.yaml": "{{ randAlpha 20 }}",
	})
	upgrade.Generated = before.Generated
	after := rendered(t, upgrade)
	old, current := texts(before.Templates), texts(after.Templates)
	equal(t, current[:2], old[:2])
	differ(t, current[0], current[1])
	differ(t, current[2], old[2])
	equal(t, len(after.Generated), 5)
}

// The key is the first half of the SHA-256 of ["demo/templates/a.yaml",["randAlpha",3],0].
func TestTheStoredFormStaysReadable(t *testing.T) {
	request := oneTemplate(t, "{{ randAlpha 3 }}")
	request.Generated = generatedValues{"db236c0e251af1923fe3e5b32bc198e4": json.RawMessage(`{"value": "kept"}`)}
	equal(t, textOf(rendered(t, request)), "kept")
}

func TestADamagedValueIsMadeAnew(t *testing.T) {
	request := oneTemplate(t, "{{ randAlpha 20 | len }}")
	request.Generated = rendered(t, request).Generated
	for _, damage := range []string{`7`, `null`, `{}`, `{"value": 7}`} {
		for key := range request.Generated {
			request.Generated[key] = json.RawMessage(damage)
		}
		equal(t, textOf(rendered(t, request)), "20")
	}
}

func TestAFileThatIsIncludedForAChecksumHasItsOwnValues(t *testing.T) {
	include := `{{ include (print $.Template.BasePath "/m.yaml") . }}`
	all := texts(rendered(t, requestFor(t, files{
		"templates/_help.tpl": `{{ define "password" }}{{ randAlpha 20 }}{{ end }}`,
		"templates/a.yaml":    include + "\n---\n{{ randAlpha 20 }}",
		"templates/m.yaml":    `{{ include "password" . }}`,
		"templates/z.yaml":    include,
	})).Templates)
	equal(t, []string{all[0], all[3]}, []string{all[2], all[2]})
	differ(t, all[1], all[2])
}

func TestACertificateIsIssuedAgainWhenItIsDueOrItsNamesOrAuthorityChange(t *testing.T) {
	request := oneTemplate(t, `{{ $key := genPrivateKey "ecdsa" }}{{ $ca := genCAWithKey "ca" 90 $key }}{{ toJson $ca }}`+
		"\n---\n"+`{{ genSignedCertWithKey "web" nil .Values.names 30 $ca $key | toJson }}`)
	request.Values = []string{"names: [a]"}
	last := rendered(t, request)
	equal(t, last.RenewAt, noon.Add(20*day))
	// Tells whether the authority and the certificate have changed.
	changesAfter := func(age time.Duration) [2]bool {
		request.Generated, request.Clock = last.Generated, noon.Add(age)
		before := last.Templates
		last = rendered(t, request)
		return [2]bool{before[0] != last.Templates[0], before[1] != last.Templates[1]}
	}
	equal(t, changesAfter(20*day-time.Second), [2]bool{false, false})
	equal(t, changesAfter(20*day), [2]bool{false, true})
	equal(t, last.RenewAt, noon.Add(40*day))
	equal(t, changesAfter(39*day), [2]bool{false, false})
	equal(t, changesAfter(50*day), [2]bool{false, true})
	equal(t, last.RenewAt, noon.Add(60*day))
	equal(t, changesAfter(60*day), [2]bool{true, true})
	request.Values = []string{"names: [a, b]"}
	equal(t, changesAfter(60*day), [2]bool{false, true})
}

func TestOnlyACertificateWithALifeIsEverDue(t *testing.T) {
	chart := rendered(t, oneTemplate(t, `{{ genCAWithKey "ca" 0 (genPrivateKey "ecdsa") | toJson }}`))
	equal(t, chart.RenewAt.IsZero(), true)
}

func TestTheCheapKeysOfADraftAreNotKept(t *testing.T) {
	request := oneTemplate(t, `{{ $_ := lookup "v1" "Secret" "a" "ca" }}{{ $leaf := genSignedCert "a" nil nil 9 (genCA "a" 9) }}`+
		`{{ $_ := lookup "v1" "Secret" "a" "later" }}{{ contains "RSA" $leaf.Key }}`)
	draft, err := renderChart(request)
	succeed(t, err)
	equal(t, len(draft.Asks), 2)
	for _, question := range draft.Asks {
		request.Answers = append(request.Answers, lookupAnswer{question, json.RawMessage("{}")})
	}
	equal(t, textOf(rendered(t, request)), "true")
}
