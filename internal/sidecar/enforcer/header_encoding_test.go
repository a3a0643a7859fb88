package enforcer_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestUserHeaderIsAcceptedInEachUnambiguousEncoding(t *testing.T) {
	r := startFixture(t, manifestSpec{permission: readAll, role: "user: {trustHeader: true}"}, newTextHandler("{}"))
	for name, encodings := range map[string][]string{
		"José": {
			`{"sub":"José"}`, "{\"sub\":\"Jos\xe9\"}", `{"sub":"Jos\u00e9"}`, "%7B%22sub%22%3A%22Jos%C3%A9%22%7D",
			"%7b%22sub%22:%22Jos%c3%a9%22%7d",
		},
		"李 😀": {
			`{"sub":"李 😀"}`, `{"sub":"\u674e \ud83d\ude00"}`, "%7B%22sub%22:%22%E6%9D%8E%20%F0%9F%98%80%22%7D",
		},
		"a+b %41": {`{"sub":"a+b %41"}`, "%7B%22sub%22%3A%22a%2Bb%20%2541%22%7D"},
	} {
		for _, header := range encodings {
			r.requireAllowed("get", "", "Remit-User", header, "Remit-Session", "caf\xe9")
			records := r.Records()
			decision := records[len(records)-2]
			testutil.AssertEqual(t, header, [2]string{name, "café"}, [2]string{decision.User, decision.Session})
			testutil.AssertEqual(t, "scope of "+header, r.identifyCaller("Remit-User", encodings[0]).Scope(),
				r.identifyCaller("Remit-User", header).Scope())
		}
	}
	for _, header := range []string{
		"{\"sub\":\"\x8aimon\"}", "{\"sub\":\"\xe6\x9d\"}", "%7B%22sub%22:%22a+b%22%7D", "%7B%22sub%22:%22%E9%22%7D",
		"%7B%22sub%22:%22100%%22%7D", "%257B%257D",
	} {
		r.requireDenied(policy.Unauthenticated, "get", "", "Remit-User", header)
	}
}
