package policy

import (
	"net/url"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

// GetToolURL returns the base URL of a tool's requests: its http.url, or else the server's.
func (s *Server) GetToolURL(tool string) *url.URL {
	if t := s.tools[tool]; t != nil && t.url != nil {
		return t.url
	}
	return s.URL
}

// getRawToolURL is GetToolURL as written in the catalog.
func (s *Server) getRawToolURL(tool string) string {
	if t := s.tools[tool]; t != nil && t.url != nil {
		return t.HTTP.URL
	}
	return s.Spec.URL
}

// IsTokenAudience reports whether a tool's requests may carry an issued token, whose aud names only spec.url.
func (s *Server) IsTokenAudience(tool string) bool {
	return HasSameOrigin(s.getRawToolURL(tool), s.Spec.URL)
}

// HasSameOrigin reports whether two valid URLs have the same scheme, host and port.
func HasSameOrigin(a, b string) bool {
	if a == b {
		return true
	}
	originA, errA := match.NormalizeOrigin(a)
	originB, errB := match.NormalizeOrigin(b)
	return errA == nil && errB == nil && originA == originB
}

// ListServerURLs returns spec.URL, followed by each other URL that a tool has.
func ListServerURLs(spec *v1alpha1.ToolServerSpec) []string {
	return listURLs(spec, func(*v1alpha1.Tool) bool { return true })
}

// ListGrantedURLs is ListServerURLs for the tools that the rules of permission grant.
func ListGrantedURLs(permission *v1alpha1.ToolPermissionSpec, spec *v1alpha1.ToolServerSpec) []string {
	return listURLs(spec, func(tool *v1alpha1.Tool) bool {
		return slices.ContainsFunc(permission.Rules, func(rule v1alpha1.Rule) bool {
			return match.NewGlobs(rule.Tools).Match(tool.Name) &&
				slices.ContainsFunc(ListActions(tool), func(action v1alpha1.Action) bool {
					return slices.Contains(rule.Actions, action)
				})
		})
	})
}

func listURLs(spec *v1alpha1.ToolServerSpec, includes func(*v1alpha1.Tool) bool) []string {
	urls := []string{spec.URL}
	for i := range spec.Tools {
		tool := &spec.Tools[i]
		if tool.HTTP != nil && tool.HTTP.URL != "" && !slices.Contains(urls, tool.HTTP.URL) && includes(tool) {
			urls = append(urls, tool.HTTP.URL)
		}
	}
	return urls
}

// describeForbiddenURLs is describeForbiddenURL for the first of urls that is forbidden.
func (g *guardrailSet) describeForbiddenURLs(urls []string) string {
	for _, rawURL := range urls {
		if reason := g.describeForbiddenURL(rawURL); reason != "" {
			return reason
		}
	}
	return ""
}
