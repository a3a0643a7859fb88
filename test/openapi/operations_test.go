//go:build integration

package openapi

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// An operation passes if each of its requests arrives unchanged: one that has only the required parameters, and
// filledVariantCount that have all of them, with different alternatives of each schema.
const (
	filledVariantCount = 3
	minPassingPercent  = 99
)

func TestEveryOperationArrivesUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		open           func(*testing.T) *document
		operationCount int
		// knownFailures are the operations whose documents do not describe a request that can be sent.
		knownFailures []string
	}{
		"GitHub": {open: openGitHubDocument, operationCount: 1234},
		"Stripe": {open: openStripeDocument, operationCount: 468},
		"Slack": {
			open:           func(t *testing.T) *document { return openSharedArchive(t, "slack.json.gz", "slack.json") },
			operationCount: 174,
		},
		"DigitalOcean": {
			open: func(t *testing.T) *document {
				return openSharedArchive(t, "digitalocean.tar.gz", "specification/DigitalOcean-public.v2.yaml")
			},
			operationCount: 659,
			// The server of each is a placeholder for a URL that another response supplies.
			knownFailures: []string{"PUT /<upload_url>", "POST /api/v1/chat/completions"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := c.open(t)
			mock := startMockAPI(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
			sidecar := startSidecar(t, d, mock, openapi.Selection{}, allowAllRules)
			operations := d.listOperations()
			var failures []string
			for _, o := range operations {
				if err := checkOperation(d, o, sidecar, mock); err != nil {
					failures = append(failures, o.method+" "+o.path)
					t.Logf("%s %s: %.900v", o.method, o.path, err)
				}
			}
			passCount := len(operations) - len(failures)
			t.Logf("%d of %d operations pass", passCount, len(operations))
			testutil.AssertEqual(t, "operation count", c.operationCount, len(operations))
			testutil.AssertEqual(t, "failures", c.knownFailures, failures)
			if passCount*100 < len(operations)*minPassingPercent {
				t.Errorf("%d of %d operations pass, expected at least %d%%",
					passCount, len(operations), minPassingPercent)
			}
		})
	}
}

func openStripeDocument(t *testing.T) *document {
	return openSharedArchive(t, "stripe.yaml.gz", "stripe.yaml")
}

func checkOperation(d *document, o operation, sidecar *sidecartest.Sidecar, mock *mockAPI) error {
	for variantIndex := range filledVariantCount + 1 {
		generator := &valueGenerator{document: d, fillsOptional: variantIndex > 0, variantIndex: max(variantIndex-1, 0)}
		sent := generator.buildRequest(o)
		target := sent.path + "?" + sent.query.Encode()
		var headers []string
		for name := range sent.header {
			headers = append(headers, name, sent.header.Get(name))
		}
		status, response := sidecar.Do(o.method, "/servers/api"+target, string(sent.body), headers...)
		received := mock.takeRequests()
		if status != http.StatusOK || len(received) != 1 {
			return fmt.Errorf("variant %d: status %d after %d requests: %s",
				variantIndex, status, len(received), response)
		}
		expectedURL := testutil.Must(url.Parse(mock.mapURL(d.findServerURL(o)) + target))(d.t)
		expected := testutil.Must(decodeRequest(o.method, expectedURL, sent.header, sent.body))(d.t)
		if diff := cmp.Diff(expected, received[0], cmpopts.IgnoreUnexported(decodedRequest{})); diff != "" {
			return fmt.Errorf("variant %d (-sent +received):\n%s", variantIndex, diff)
		}
		for _, name := range slices.Sorted(maps.Keys(sent.header)) {
			if actual := received[0].header.Get(name); name != "Content-Type" && actual != sent.header.Get(name) {
				return fmt.Errorf("variant %d: the header %s is %q, not %q",
					variantIndex, name, actual, sent.header.Get(name))
			}
		}
	}
	return nil
}

func (d *document) findServerURL(o operation) string {
	root := d.getRoot()
	servers := slices.Concat(valueAs[[]any](o.definition["servers"]), valueAs[[]any](root["servers"]))
	if len(servers) == 0 {
		return fmt.Sprint("https://", root["host"], root["basePath"])
	}
	// The braces of a server variable would not parse as a URL.
	return strings.NewReplacer("{", "", "}", "").Replace(valueAs[string](valueAs[object](servers[0])["url"]))
}
