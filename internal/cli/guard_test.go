package cli

import (
	"strings"
	"testing"
)

func TestGuardExplainsInvalidFlags(t *testing.T) {
	const (
		baseFlags = "--audience http://api.example.com --agent sales/assistant "
		upstream  = "--upstream http://127.0.0.1:1 "
		server    = `{apiVersion: toolremit.dev/v1alpha1, kind: ToolServer, metadata: {name: api}, spec: ` +
			`{protocol: HTTP, url: "http://other.example.com"}}`
	)
	for flags, expected := range map[string]string{
		upstream:                                `"agent", "audience" not set`,
		baseFlags:                               "give either --upstream",
		baseFlags + upstream + "-- true":        "give either --upstream",
		baseFlags + "--upstream localhost:9000": "must be an http or https URL",
		baseFlags + upstream + "--agent bot":    "must be NAMESPACE/SERVICEACCOUNT",
		baseFlags + upstream + "--agent */*":    "must be NAMESPACE/SERVICEACCOUNT",
		baseFlags + upstream + "--issuer x":     "must be an http or https URL",
		baseFlags + "-- no-such-program":        "no-such-program",
		baseFlags + "-f - -- true":              "needs --upstream",
		baseFlags + upstream + "-f -":           "no valid HTTP ToolServer",
	} {
		runRemit(t, server, strings.Fields("guard "+flags)...).expect(t, ExitError, expected)
	}
}
