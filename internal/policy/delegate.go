package policy

import "strings"

// NormalizeToolName replaces each character of name that is not an ASCII letter or digit with an underscore, as
// agent frameworks do to fit the names that model providers accept.
func NormalizeToolName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, name)
}

// ResolveDelegate returns the server that enforces the tool which a model knows as name, and the tool's name in that
// server's catalog. The server is nil if name is in the catalog of s, or if no entry of spec.delegate leads to a
// tool. The longest prefix that leads to one is used. findServer returns nil for an unknown server.
func (s *Server) ResolveDelegate(name string, findServer func(name string) *Server) (target *Server, tool string) {
	if len(s.Spec.Delegate) == 0 || s.tools[name] != nil {
		return nil, ""
	}
	longestPrefix := -1
	for _, delegate := range s.Spec.Delegate {
		suffix, found := strings.CutPrefix(name, delegate.Prefix)
		if !found {
			suffix, found = strings.CutPrefix(name, NormalizeToolName(delegate.Prefix))
		}
		if !found || len(delegate.Prefix) <= longestPrefix {
			continue
		}
		// Nothing would enforce a tool that is delegated to a model provider.
		other := findServer(delegate.Server)
		if other == nil || other.Spec.Protocol.IsLLM() {
			continue
		}
		if original := other.findOriginalName(suffix); original != "" {
			target, tool, longestPrefix = other, original, len(delegate.Prefix)
		}
	}
	return target, tool
}

// findOriginalName returns the tool of the catalog that is called name, or else the only one that a framework could
// have renamed to name, or else "".
func (s *Server) findOriginalName(name string) string {
	if s.tools[name] != nil {
		return name
	}
	s.indexNamesOnce.Do(func() {
		s.namesByNormalizedName = make(map[string]string, len(s.tools))
		for original := range s.tools {
			normalized := NormalizeToolName(original)
			if _, isAmbiguous := s.namesByNormalizedName[normalized]; isAmbiguous {
				original = ""
			}
			s.namesByNormalizedName[normalized] = original
		}
	})
	return s.namesByNormalizedName[NormalizeToolName(name)]
}
