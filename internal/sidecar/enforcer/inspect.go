package enforcer

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	defaultInspectTimeout = 10 * time.Second
	maxInspections        = 4096
	maxInspectLabels      = 16
	maxLabelLength        = 63
)

// inspector asks a server's classifier about results, and adds the labels that it returns to the session.
type inspector struct {
	ledger ledgerapi.Ledger
	// isWithheld stores whether a result was withheld from a session. An LLM conversation resends its
	// results in every request, and they must get the same decision without another request to the classifier.
	isWithheld *lru.Cache[string, bool]
}

func newInspector(ledger ledgerapi.Ledger) *inspector {
	isWithheld, _ := lru.New[string, bool](maxInspections)
	return &inspector{ledger: ledger, isWithheld: isWithheld}
}

// inspectResult sends result to the server's classifier. Any failure withholds the result.
func (i *inspector) inspectResult(
	ctx context.Context, c *Caller, server *policy.Server, tool string, result Result,
) *Denial {
	if server.Spec.Inspect == nil {
		return nil
	}
	requestBody := strictjson.Object{
		{Name: "agent", Value: strictjson.Quote(c.state.agent)},
		{Name: "user", Value: strictjson.Quote(c.identity.user)},
		{Name: "session", Value: strictjson.Quote(c.identity.scope.Session)},
		{Name: "server", Value: strictjson.Quote(server.Name)},
		{Name: "tool", Value: strictjson.Quote(tool)},
		{Name: "result", Value: strictjson.Quote("")},
	}
	if len(result.Body) > 0 {
		requestBody.Set("result", audit.EncodePayload(result.Body, result.isJSON(), len(result.Body)))
	}
	if result.Header != nil {
		requestBody.Set("headers", encodeHeader(result.Header))
	}
	body := c.identity.masker.MaskBytes(requestBody.Encode())
	key := server.Spec.Inspect.URL + c.identity.scope.User + strictjson.ComputeDigest(body)
	withhold, known := i.isWithheld.Get(key)
	if !known {
		var labels []string
		var err error
		if withhold, labels, err = classifyResult(ctx, server, body); err == nil && len(labels) > 0 {
			err = i.ledger.AddLabels(ctx, c.identity.scope, labels)
		}
		if err != nil {
			return newUnavailableDenial("The call ran, but its result is withheld, "+
				"because it could not be inspected: %v.", err)
		}
		i.isWithheld.Add(key, withhold)
	}
	if withhold {
		return &Denial{
			Reason: policy.GuardrailDenied,
			Message: "The call ran, but its result is withheld, because inspection found it unsafe to read. " +
				"Carry on without it.",
		}
	}
	return nil
}

// encodeHeader returns a JSON object in which the values of each header are joined by commas.
func encodeHeader(header http.Header) strictjson.Raw {
	var members strictjson.Object
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if values := header[name]; len(values) > 0 {
			members = append(members, strictjson.Member{
				Name:  name,
				Value: strictjson.Quote(strings.Join(values, ", ")),
			})
		}
	}
	return members.Encode()
}

func classifyResult(
	ctx context.Context, server *policy.Server, requestBody []byte,
) (withhold bool, labels []string, err error) {
	timeout := defaultInspectTimeout
	if server.Spec.Inspect.Timeout != nil {
		timeout = server.Spec.Inspect.Timeout.Duration
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.Spec.Inspect.URL,
		bytes.NewReader(requestBody))
	if err != nil {
		return false, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	body, err := httpclient.FetchBody(httpclient.NewClient(server.Spec.CABundle, timeout), request)
	if err != nil {
		return false, nil, err
	}
	var response struct {
		// Withhold is required, so that a response in another format never allows a result.
		Withhold *bool    `json:"withhold"`
		Labels   []string `json:"labels"`
	}
	if json.Unmarshal(body, &response) != nil || response.Withhold == nil {
		return false, nil, errors.New(`the classifier's response is not a JSON object with "withhold": true or false`)
	}
	isInvalidLabel := func(label string) bool {
		return label == "" || len(label) > maxLabelLength || checkName("", label) != nil
	}
	if len(response.Labels) > maxInspectLabels || slices.ContainsFunc(response.Labels, isInvalidLabel) {
		return false, nil, fmt.Errorf("the classifier may return up to %d labels of 1 to %d characters",
			maxInspectLabels, maxLabelLength)
	}
	return *response.Withhold, response.Labels, nil
}
