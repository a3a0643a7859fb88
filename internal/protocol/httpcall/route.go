package httpcall

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// pathTemplate is the path of one tool. The results of its functions are computed on first use.
type pathTemplate struct {
	tool *v1alpha1.Tool
	// declared are the segments as the catalog has them.
	declared                   []*segment
	hasMultiSegment, hasMatrix bool
	getOperation               func() *operation
	// getPatterns returns the anchored patterns of the path parameters.
	getPatterns func() map[string]*regexp.Regexp
}

// route is a template with a fixed number of segments. A template with a multiSegment parameter has many.
type route struct {
	*pathTemplate
	segments []*segment
	// getShadowingRoutes is set by the Router that lists the route.
	getShadowingRoutes func() []*route
}

func newPathTemplate(server *policy.Server, tool *v1alpha1.Tool) *pathTemplate {
	t := &pathTemplate{tool: tool}
	for text := range strings.FieldsFuncSeq(policy.ExpandPathStyles(tool.HTTP), func(c rune) bool { return c == '/' }) {
		t.declared = append(t.declared, parseSegment(text))
	}
	for _, p := range tool.HTTP.Parameters {
		t.hasMatrix = t.hasMatrix || p.Style == v1alpha1.StyleMatrix
		index := slices.IndexFunc(t.declared, func(s *segment) bool { return slices.Contains(s.names, p.Name) })
		if p.MultiSegment && index >= 0 {
			t.hasMultiSegment = true
			t.declared[index].makeMultiSegment()
		}
	}
	t.getOperation = sync.OnceValue(func() *operation { return newOperation(server, tool) })
	t.getPatterns = sync.OnceValue(t.compilePatterns)
	return t
}

// listRoutes returns each way in which the template can have segmentCount segments.
func (t *pathTemplate) listRoutes(segmentCount int) (routes []*route) {
	extraCount := segmentCount - len(t.declared)
	switch {
	case extraCount == 0:
		return []*route{{pathTemplate: t, segments: t.declared}}
	case !t.hasMultiSegment:
		return nil
	case extraCount == -1 && t.allowsEmptyLastSegment():
		return []*route{{pathTemplate: t, segments: t.declared[:segmentCount]}}
	}
	// The first multiSegment parameter takes firstCount of the extra segments, and a second one the rest.
	for firstCount := range max(extraCount+1, 0) {
		counts := []int{firstCount, extraCount - firstCount}
		var segments []*segment
		for _, s := range t.declared {
			if s.pieces == nil {
				segments = append(segments, s)
			} else {
				segments, counts = s.appendExpansion(segments, counts[0]), counts[1:]
			}
		}
		if len(segments) == segmentCount {
			routes = append(routes, &route{pathTemplate: t, segments: segments})
		}
	}
	return routes
}

// allowsEmptyLastSegment reports whether the last segment is a multiSegment parameter whose schema has minLength: 0.
func (t *pathTemplate) allowsEmptyLastSegment() bool {
	last := t.declared[len(t.declared)-1]
	return last.pieces != nil && last.greedy == nil && fmt.Sprint(t.getKeyword(last.names[0], "minLength")) == "0"
}

// getKeyword returns a keyword of the schema of the path parameter name, or nil.
func (t *pathTemplate) getKeyword(name, keyword string) any {
	if t.tool.InputSchema == nil {
		return nil
	}
	root, _ := strictjson.DecodeObject(t.tool.InputSchema.Raw)
	properties, _ := root["properties"].(map[string]any)
	property, _ := properties[t.getOperation().byName[parameterKey{v1alpha1.InPath, name}].Argument].(map[string]any)
	return property[keyword]
}

// compilePatterns omits the patterns that RE2 cannot compile.
func (t *pathTemplate) compilePatterns() map[string]*regexp.Regexp {
	patterns := map[string]*regexp.Regexp{}
	for _, s := range t.declared {
		for _, name := range s.names {
			if source, ok := t.getKeyword(name, "pattern").(string); ok {
				patterns[name], _ = regexp.Compile("^(?:" + source + ")$")
			}
		}
	}
	return patterns
}

func (r *route) matches(segments []string, ignoreCase bool) bool {
	return slices.EqualFunc(r.segments, segments, func(s *segment, text string) bool {
		return s.matches(text, ignoreCase)
	})
}

// extractParameters returns the text of each path parameter in segments, which match the route.
func (r *route) extractParameters(segments []string) (parameters []pair, _ error) {
	for i, s := range r.segments {
		values := segments[i : i+1]
		if s.greedy != nil {
			values = s.greedy.FindStringSubmatch(segments[i])[1:]
			if !slices.Equal(values, s.lazy.FindStringSubmatch(segments[i])[1:]) {
				return nil, fmt.Errorf("the path's segment %d can be split into %s in more than one way", i+1,
					strings.Join(s.names, " and "))
			}
		}
		if s.isContinuation {
			parameters[len(parameters)-1].value += "/" + values[0]
			continue
		}
		for j, name := range s.names {
			parameters = append(parameters, pair{name: name, value: values[j]})
		}
	}
	if len(r.segments) < len(r.declared) {
		parameters = append(parameters, pair{name: r.declared[len(r.segments)].names[0]})
	}
	return parameters, nil
}

// formatPath returns the template's path with the escaped text of its parameters.
func (t *pathTemplate) formatPath(escapedValues map[string]string) string {
	var path strings.Builder
	for _, s := range t.declared {
		path.WriteByte('/')
		for i, literal := range s.literals {
			path.WriteString(literalEscapes.Replace(url.PathEscape(literal)))
			if i < len(s.names) {
				path.WriteString(escapedValues[s.names[i]])
			}
		}
	}
	if strings.HasSuffix(t.tool.HTTP.Path, "/") && !strings.HasSuffix(path.String(), "/") {
		path.WriteByte('/')
	}
	return path.String()
}

// literalEscapes restores the punctuation that a catalog's path may use, as in OData's Items('{id}').
var literalEscapes = strings.NewReplacer(
	"%28", "(", "%29", ")", "%27", "'", "%2C", ",", "%3B", ";", "%2A", "*", "%21", "!",
)
