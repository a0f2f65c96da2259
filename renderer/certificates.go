package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"reflect"
	"slices"
	"time"
)

// renewalTime is after two thirds of the life of a certificate that is issued now. It is zero for
// other values, and for a certificate without a life, which would be issued again and again.
func renewalTime(value json.RawMessage, now time.Time) time.Time {
	var pair struct{ Cert string }
	if json.Unmarshal(value, &pair) != nil {
		return time.Time{}
	}
	block, _ := pem.Decode([]byte(pair.Cert))
	if block == nil {
		return time.Time{}
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return time.Time{}
	}
	// Sprig reads the clock once for each end, so they can be a second further apart than was asked.
	life := certificate.NotAfter.Sub(certificate.NotBefore).Truncate(time.Minute)
	if life <= 0 {
		return time.Time{}
	}
	return now.Add(life / 3 * 2).Truncate(time.Second).UTC()
}

// firstRenewal is zero if there is no certificate.
func (values generatedValues) firstRenewal() (first time.Time) {
	for _, stored := range values {
		var entry generatedValue
		if json.Unmarshal(stored, &entry) != nil || entry.RenewAt.IsZero() {
			continue
		}
		if first.IsZero() || entry.RenewAt.Before(first) {
			first = entry.RenewAt
		}
	}
	return first
}

// withCheapKey turns a call that would make an RSA key for a certificate into one with an ECDSA key.
// An RSA key takes as long as a whole rendering, which is wasted on output that is thrown away.
func withCheapKey(name string, arguments []reflect.Value) (string, []reflect.Value) {
	if !slices.Contains(randomFunctions, name+"WithKey") {
		return name, arguments
	}
	key := sprigFunctions["genPrivateKey"].(func(string) string)("ecdsa")
	return name + "WithKey", append(arguments, reflect.ValueOf(key))
}
