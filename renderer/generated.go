package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

var sprigFunctions = sprig.TxtFuncMap()

// randomFunctions are all those of sprig that give another result at each call. Helm adds none.
var randomFunctions = []string{
	"randAlpha", "randAlphaNum", "randAscii", "randBytes", "randInt", "randNumeric", "shuffle", "uuidv4",
	"bcrypt", "encryptAES", "htpasswd",
	"genPrivateKey",
	"genCA", "genSelfSignedCert", "genSignedCert",
	"genCAWithKey", "genSelfSignedCertWithKey", "genSignedCertWithKey",
}

// generatedValues are stored on clusters. So a change to their keys or their form changes every
// password in a fleet.
type generatedValues map[string]json.RawMessage

type generatedValue struct {
	Value json.RawMessage `json:"value"`
	// RenewAt is set for certificates.
	RenewAt time.Time `json:"renewAt,omitzero"`
}

// generator makes each random value once, and gives the kept one from then on.
type generator struct {
	kept  generatedValues
	used  generatedValues
	clock time.Time
	files fileStack
	// isDraft tells whether the output of this run will be thrown away.
	isDraft func() bool
}

func newGenerator(kept generatedValues, clock time.Time, isDraft func() bool) *generator {
	return &generator{kept: kept, used: generatedValues{}, clock: clock, isDraft: isDraft}
}

// functions replace sprig's. They are made by reflection, since sprig's type for certificates is private.
func (g *generator) functions() template.FuncMap {
	functions := g.files.functions()
	for _, name := range randomFunctions {
		signature := reflect.TypeOf(sprigFunctions[name])
		replacement := func(arguments []reflect.Value) []reflect.Value { return g.call(name, signature, arguments) }
		functions[name] = reflect.MakeFunc(signature, replacement).Interface()
	}
	return functions
}

// call returns a value, followed by an error if the function has one.
func (g *generator) call(name string, signature reflect.Type, arguments []reflect.Value) []reflect.Value {
	key := g.keyOf(name, arguments)
	// A file that is included for a checksum runs twice, and must see one value both times.
	for _, stored := range []json.RawMessage{g.used[key], g.kept[key]} {
		if value, ok := g.restore(stored, signature.Out(0)); ok {
			g.used[key] = stored
			return []reflect.Value{value, reflect.Zero(reflect.TypeFor[error]())}[:signature.NumOut()]
		}
	}
	if g.isDraft() {
		name, arguments = withCheapKey(name, arguments)
	}
	results := reflect.ValueOf(sprigFunctions[name]).Call(arguments)
	if len(results) == 1 || results[1].IsNil() {
		value := mustJSON(results[0].Interface())
		g.used[key] = mustJSON(generatedValue{Value: value, RenewAt: renewalTime(value, g.clock)})
	}
	return results
}

// keyOf knows a call by its file, function, arguments, and place among the equal calls of that file.
func (g *generator) keyOf(name string, arguments []reflect.Value) string {
	call := []any{name}
	for _, argument := range arguments {
		call = append(call, argument.Interface())
	}
	file, place := g.files.count(string(mustJSON(call)))
	digest := sha256.Sum256(mustJSON([]any{file, call, place}))
	return hex.EncodeToString(digest[:16])
}

// restore fails for a value that is missing, damaged or due.
func (g *generator) restore(stored json.RawMessage, valueType reflect.Type) (reflect.Value, bool) {
	var entry generatedValue
	value := reflect.New(valueType)
	isReadable := json.Unmarshal(stored, &entry) == nil && json.Unmarshal(entry.Value, value.Interface()) == nil
	return value.Elem(), isReadable && (entry.RenewAt.IsZero() || g.clock.Before(entry.RenewAt))
}

// mustJSON is for use within a template's call, where the engine turns a panic into an error.
func mustJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
