package match

import (
	"errors"
	"math"
	"slices"
	"strings"
)

// parsedPath is a file path, or the path of a URL, with its dot segments resolved.
type parsedPath struct {
	absolute bool
	segments []string
	// minDepth is the smallest number of segments that remained after a .. was resolved.
	minDepth int
	// lenient has the segments as the most lenient tool would interpret them. visited also has those that
	// a .. removed, for tools that treat .. as an ordinary name.
	lenient, visited []string
}

func parseFilePath(text string) (parsedPath, error) {
	if text != strings.TrimSpace(text) {
		return parsedPath{}, errors.New("the path starts or ends with white space")
	}
	if strings.HasPrefix(text, "//") {
		return parsedPath{}, errors.New("the path starts with //, which can name another host")
	}
	p, err := parsePath(text, false)
	if err != nil || p.absolute || len(p.visited) == 0 {
		return p, err
	}
	// Tools often clean a path before they expand it, so ./~ is no safer than ~.
	for _, names := range [][]string{p.visited, p.lenient} {
		if len(names) > 0 && (strings.IndexAny(names[0], "~$") == 0 || strings.Contains(names[0], ":")) {
			return p, errors.New("the path's start can be read as a home directory, a variable, a drive or a URL")
		}
	}
	return p, nil
}

// parsePath splits and resolves text. In a URL, segments are decoded and may hold an encoded slash.
func parsePath(text string, inURL bool) (parsedPath, error) {
	depth := strings.Count(text, "/") + 1
	// The three slices share one allocation.
	buffer := make([]string, 3*depth)
	p := parsedPath{
		absolute: strings.HasPrefix(text, "/"),
		minDepth: math.MaxInt,
		segments: buffer[:0:depth],
		lenient:  buffer[depth : depth : 2*depth],
		visited:  buffer[2*depth : 2*depth],
	}
	// isDepthAmbiguous is set once tools could count the segments differently, and so resolve .. differently.
	isDepthAmbiguous := inURL && strings.Contains(text, "//")
	for segment := range strings.SplitSeq(text, "/") {
		switch segment {
		case "", ".":
			continue
		case "..":
			if len(p.segments) == 0 || isDepthAmbiguous {
				return p, errors.New("the path has a .. that leaves its root")
			}
			p.minDepth = min(p.minDepth, len(p.segments)-1)
			p.segments = p.segments[:len(p.segments)-1]
			p.lenient = p.lenient[:len(p.lenient)-1]
			p.visited = append(p.visited, segment)
			continue
		}
		lenient, err := normalizeSegment(segment)
		if err != nil {
			return p, err
		}
		for name := range strings.SplitSeq(lenient, "/") {
			if isDotSegment(trimNameSuffix(name)) {
				return p, errors.New("the path has a segment that can be read as . or .. by a tool")
			}
			if name != lenient && !inURL {
				return p, errors.New("the path has a character that can be read as /")
			}
			isDepthAmbiguous = isDepthAmbiguous || name != lenient || trimNameSuffix(name) == "" ||
				strings.ContainsAny(name, "?#")
			if name != "" {
				p.lenient = append(p.lenient, name)
				p.visited = append(p.visited, name)
			}
		}
		if inURL {
			segment = decodePercent(segment)
		}
		p.segments = append(p.segments, segment)
	}
	return p, nil
}

// listInterpretations returns each list of folded segments that some tool might resolve the path to.
func (p *parsedPath) listInterpretations() [][]string {
	trimmed := make([]string, 0, len(p.lenient))
	for _, name := range p.lenient {
		// Windows ignores dots and spaces at the end of a name.
		if short := strings.TrimRight(trimNameSuffix(name), ". "); short != "" {
			trimmed = append(trimmed, short)
		}
	}
	interpretations := [][]string{p.lenient, p.visited, trimmed}
	index := slices.IndexFunc(p.lenient, func(name string) bool { return strings.ContainsAny(name, "?#") })
	if index >= 0 {
		interpretations = append(interpretations,
			append(slices.Clone(p.lenient[:index]), trimNameSuffix(p.lenient[index])))
	}
	return interpretations
}

type pathPattern struct {
	absolute      bool
	exact, folded globSequence
}

func parseFilePattern(text string) (pathPattern, error) {
	first, _, _ := strings.Cut(text, "/")
	switch {
	case strings.HasPrefix(text, "!"):
		return pathPattern{}, errors.New(
			`a leading ! does not negate; put the pattern in except, or write \! for the character itself`,
		)
	case strings.HasPrefix(text, "~") || strings.Contains(first, ":"):
		return pathPattern{}, errors.New(
			"write a path such as /home/app/** or docs/**; a home directory, a drive or a URL never matches",
		)
	}
	return parsePathPattern(text, false)
}

func parsePathPattern(text string, inURL bool) (pathPattern, error) {
	p := pathPattern{absolute: strings.HasPrefix(text, "/")}
	for segment := range strings.SplitSeq(text, "/") {
		switch segment {
		case "", ".":
		case "..":
			return p, errors.New("a pattern cannot have a .. segment; write the path that it leads to")
		case "**":
			p.exact = append(p.exact, nil)
			p.folded = append(p.folded, nil)
		default:
			glob, err := parseGlob(segment)
			if err != nil {
				return p, err
			}
			// An encoded slash is a separator in the lenient interpretation of a value, so it is one here too.
			p.folded = append(p.folded, Glob{})
			for _, literal := range glob {
				lenient, err := normalizeSegment(literal)
				if err != nil {
					return p, err
				}
				for i, name := range strings.Split(lenient, "/") {
					if i > 0 {
						p.folded = append(p.folded, Glob{})
					}
					last := &p.folded[len(p.folded)-1]
					*last = append(*last, name)
				}
			}
			if inURL {
				glob = glob.mapLiterals(decodePercent)
			}
			p.exact = append(p.exact, glob)
		}
	}
	return p, nil
}

// allows compares exactly. A .. may not leave the pattern's literal prefix even if the path re-enters it,
// because a symlink outside that directory would determine the target.
func (p *pathPattern) allows(value *parsedPath) bool {
	sameRoot := p.absolute == value.absolute || !p.absolute && p.exact.hasLeadingDoubleStar()
	return sameRoot && value.minDepth >= p.exact.countLiteralPrefix() && p.exact.matchSegments(value.segments)
}

// excludes reports whether any interpretation of value matches. The tool's working directory is unknown,
// so if only one of the pattern and value is absolute, each directory that could align them is tried.
func (p *pathPattern) excludes(value *parsedPath) bool {
	for _, interpretation := range value.listInterpretations() {
		if p.folded.matchSegments(interpretation) {
			return true
		}
		if value.absolute && !p.absolute && append(globSequence{nil}, p.folded...).matchSegments(interpretation) {
			return true
		}
		for i := 1; p.absolute && !value.absolute && i < len(p.folded); i++ {
			// A tail of only ** would mean that the working directory is itself inside the excluded path.
			if tail := p.folded[i:]; (len(tail) > 1 || tail[0] != nil) && tail.matchSegments(interpretation) {
				return true
			}
		}
	}
	return false
}
