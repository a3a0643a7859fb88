package policy

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// IsModelRequest reports whether a call of the kind is a request to a model provider, which guardrail rules
// and session labels do not cover, and only limits with tokens count.
func (k Kind) IsModelRequest() bool { return k == KindModel || k == KindEndpoint }

func (e *evaluation) permitsEndpoint(p *Permission, name string) bool {
	model, hasModel := e.args["model"].(string)
	return slices.Contains(p.Spec.Endpoints, v1alpha1.Endpoint(name)) &&
		(!hasModel || e.permitsName(p, KindModel, model))
}

func checkEndpointNames(endpoints []v1alpha1.Endpoint, r *problemReport) {
	for i, endpoint := range endpoints {
		checkEnum(r, formatIndex("spec.endpoints", i), endpoint, v1alpha1.EndpointAudio, v1alpha1.EndpointBackground,
			v1alpha1.EndpointConversations, v1alpha1.EndpointFileContent, v1alpha1.EndpointFiles,
			v1alpha1.EndpointImages, v1alpha1.EndpointModerations)
	}
}

// checkEndpointCoverage reports the entries of spec.endpoints that p's server does not have.
func checkEndpointCoverage(p *Permission, r *problemReport) {
	protocol := p.Server.Spec.Protocol
	for i, endpoint := range p.Spec.Endpoints {
		isFileEndpoint := endpoint == v1alpha1.EndpointFiles || endpoint == v1alpha1.EndpointFileContent
		if protocol != v1alpha1.ProtocolOpenAI && (protocol != v1alpha1.ProtocolAnthropic || !isFileEndpoint) {
			r.addProblem(Ineffective, formatIndex("spec.endpoints", i),
				"the server %q is %s, which has no endpoint %s", p.Server.Name, protocol, endpoint)
		}
	}
}
