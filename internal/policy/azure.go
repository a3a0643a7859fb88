package policy

import (
	"net/url"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

var azureHostSuffixes = []string{".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"}

// IsAzureResource reports whether target is on an Azure resource, which serves the OpenAI API under /openai.
func IsAzureResource(target *url.URL) bool {
	host := strings.ToLower(target.Hostname())
	return slices.ContainsFunc(azureHostSuffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) })
}

// IsAzureOpenAI reports whether the server is the OpenAI API of an Azure resource.
func (s *Server) IsAzureOpenAI() bool {
	return s.Spec.Protocol == v1alpha1.ProtocolOpenAI && IsAzureResource(s.URL)
}
