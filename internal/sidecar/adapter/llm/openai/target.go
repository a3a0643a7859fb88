package openai

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

var getVersionRegexp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`/v[0-9][a-z0-9]*(/|$)`) })

// agentPath is the path of an agent's request: [/openai][/v1][/deployments/NAME]ROUTE.
type agentPath struct {
	hasAzureRoot, hasVersion bool
	deployment, route        string
}

func parseAgentPath(path string) (parsed agentPath) {
	path, parsed.hasAzureRoot = cutSegment(path, "/openai")
	path, parsed.hasVersion = cutSegment(path, "/v1")
	parsed.route = path
	if rest, ok := strings.CutPrefix(path, "/deployments/"); ok {
		if name, route, _ := strings.Cut(rest, "/"); provider.IsIdentifier(name) {
			parsed.deployment = name
			parsed.route = "/" + route
		}
	}
	return parsed
}

// cutSegment is strings.CutPrefix for a whole path segment.
func cutSegment(path, segment string) (string, bool) {
	if strings.HasPrefix(path, segment+"/") {
		return path[len(segment):], true
	}
	return path, false
}

// resolveTarget adds to the route whatever base lacks: /v1, or the prefixes of Azure.
func resolveTarget(base *url.URL, requestPath string, query url.Values) (provider.Target, error) {
	path := parseAgentPath(requestPath)
	target := provider.Target{RoutePath: path.route, UpstreamPath: path.route}
	basePath := strings.TrimSuffix(base.Path, "/")
	if _, rest, isFixed := strings.Cut(basePath, "/deployments/"); isFixed {
		if deployment, _, _ := strings.Cut(rest, "/"); path.deployment != "" && path.deployment != deployment {
			return target, denial.Newf(policy.ResourceNotAllowed,
				"The request is for the deployment %q, and the ToolServer's url is for %q.",
				path.deployment, deployment)
		}
		return trimEndpoint(basePath, target)
	}
	isEndpoint := strings.HasSuffix(basePath, "/chat/completions") || strings.HasSuffix(basePath, "/responses")
	if path.deployment != "" && (isEndpoint || strings.HasSuffix(basePath, "/v1")) {
		return target, denial.New(policy.ToolNotAllowed, "The request names an Azure deployment, which the "+
			"ToolServer's url cannot reach. Set that url to the resource's endpoint, with no path.")
	}
	if isEndpoint {
		return trimEndpoint(basePath, target)
	}
	target.Model = path.deployment
	target.UpstreamPath = buildUpstreamPathPrefix(base, basePath, path, query) + path.route
	return target, nil
}

// trimEndpoint adjusts target to a basePath that is the path of one API, and not a server's root.
func trimEndpoint(basePath string, target provider.Target) (provider.Target, error) {
	for _, endpoint := range []string{"/chat/completions", "/responses"} {
		if !strings.HasSuffix(basePath, endpoint) {
			continue
		}
		var found bool
		if target.UpstreamPath, found = strings.CutPrefix(target.RoutePath, endpoint); !found {
			return target, denial.Newf(policy.ToolNotAllowed,
				"The ToolServer's url ends in %s, so no other path is available through Toolremit.", endpoint)
		}
	}
	return target, nil
}

func buildUpstreamPathPrefix(base *url.URL, basePath string, path agentPath, query url.Values) (prefix string) {
	// Azure's older API has a date as its version, and none in the path.
	version := cmp.Or(base.Query().Get("api-version"), query.Get("api-version"))
	isDated := path.deployment != "" || !path.hasVersion && (path.hasAzureRoot || strings.HasPrefix(version, "20"))
	hasVersion := getVersionRegexp().MatchString(basePath)
	needsRoot := basePath == "" && (isDated || policy.IsAzureResource(base)) || path.hasAzureRoot && !hasVersion
	if needsRoot && !strings.HasSuffix(basePath, "/openai") {
		prefix = "/openai"
	}
	switch {
	case path.deployment != "":
		return prefix + "/deployments/" + path.deployment
	case isDated || hasVersion || base.Hostname() == "api.githubcopilot.com":
		return prefix
	}
	return prefix + "/v1"
}
