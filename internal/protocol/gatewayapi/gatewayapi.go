// Package gatewayapi defines what the gateway exchanges with sidecars, the manager and the ledger.
//
// A sidecar relays its agent's request unchanged over HTTP/2, with its ledger token as the bearer token. The gateway
// has the manager review that token. It then acts for the pod at the manager and at the ledger, with its own tokens
// and HeaderPod.
package gatewayapi

import (
	"encoding/json"
	"fmt"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
)

// Name is that of the gateway's Deployment, Service and ServiceAccount.
const Name = "toolremit-gateway"

// The manager's endpoints for the gateway.
const (
	// PathReview takes a POST whose body is a sidecar's token, and responds with its Pod.
	PathReview = "/v1/gateway/review"
	// PathFeed is the feed of the Pod in HeaderPod, with its cluster permissions and their credentials.
	PathFeed = "/v1/gateway/feed"
)

const (
	// HeaderURL has the gateway's origin, in the response that opens a sidecar's feed.
	HeaderURL = "Remit-Gateway"
	// HeaderSidecarUsers has the users that the sidecar has identified, as base64 of a JSON object. No cluster
	// permission, guardrail or record reads it.
	HeaderSidecarUsers = "Remit-Sidecar-Users"
	// HeaderPod has the Pod for which the gateway acts.
	HeaderPod = "Remit-Pod"
	// HeaderRejected marks the response to a request that the gateway did not pass to an enforcer. Its body is the
	// cause, as text.
	HeaderRejected = "Remit-Rejected"
)

// The prefixes of the IDs of the gateway's calls and holds. The ledger accepts them from no sidecar.
const (
	CallIDPrefix = "gateway-"
	HoldIDPrefix = "hold-gateway-"
)

// MaxTokenBytes bounds a sidecar's token.
const MaxTokenBytes = 8 << 10

// Pod is an agent's pod whose token the manager has reviewed.
type Pod struct {
	Agent        policy.Agent `json:"agent"`
	Name         string       `json:"name"`
	UID          string       `json:"uid"`
	AccountUID   string       `json:"accountUID"`
	NamespaceUID string       `json:"namespaceUID"`
}

// Encode returns the value of HeaderPod.
func (p Pod) Encode() string {
	encoded, _ := json.Marshal(p) // Strings always encode.
	return string(encoded)
}

// ParsePod is the inverse of Pod.Encode. It returns an error if any field is empty.
func ParsePod(text string) (pod Pod, _ error) {
	if err := json.Unmarshal([]byte(text), &pod); err != nil {
		return Pod{}, fmt.Errorf("decoding the pod's identity: %w", err)
	}
	if pod.Agent.Namespace == "" || pod.Agent.ServiceAccount == "" || pod.Name == "" || pod.UID == "" ||
		pod.AccountUID == "" || pod.NamespaceUID == "" {
		return Pod{}, fmt.Errorf("the pod's identity %.500q has an empty field", text)
	}
	return pod, nil
}

// NewHeader returns the headers of a request that the gateway sends for p.
func (p Pod) NewHeader() http.Header { return http.Header{HeaderPod: {p.Encode()}} }
