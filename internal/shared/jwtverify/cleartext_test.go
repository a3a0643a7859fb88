package jwtverify

import (
	"context"
	"strings"
	"testing"
)

func TestKeysAreNotFetchedInCleartextFromOutsideTheCluster(t *testing.T) {
	// The context is canceled, so nothing is looked up or sent even if the check is missing.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	const expected = "is an http URL outside the cluster"
	if err := new(keySet).getJSON(ctx, "http://id.example.com/keys", nil); err == nil ||
		!strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected an error with %q", err, expected)
	}
}
