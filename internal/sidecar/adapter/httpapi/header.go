package httpapi

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// standardHeaders are forwarded unchecked. They select a representation or add a condition, and grant nothing.
var standardHeaders = []string{
	"Accept", "Accept-Language", "Cache-Control", "Idempotency-Key", "If-Match", "If-Modified-Since",
	"If-None-Match", "If-Range", "If-Unmodified-Since", "Range", "User-Agent", "X-Idempotency-Key", "X-Request-Id",
}

// The ignored headers describe the connection, the client, a trace or the caller's own credential. The call means
// the same without them.
var (
	ignoredHeaders = []string{
		"Accept-Charset", "Amz-Sdk-Invocation-Id", "Amz-Sdk-Request", "Apikey", "B3", "Baggage", "Client-Request-Id",
		"Content-Digest", "Content-Md5", "Correlation-Id", "Date", "Digest", "Dnt", "Forwarded", "From",
		"Grpc-Trace-Bin", "Http2-Settings", "Mime-Version", "Newrelic", "Origin",
		"Postman-Token", "Pragma", "Priority", "Proxy-Connection", "Referer", "Repr-Digest", "Request-Context",
		"Request-Id", "Save-Data", "Sentry-Trace", "Token", "Traceparent", "Tracestate", "Uber-Trace-Id",
		"Upgrade-Insecure-Requests", "Via", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context", "X-Correlation-Id",
		"X-Goog-Api-Client", "X-Real-Ip", "X-Requested-With", "X-Trace-Id",
	}
	ignoredPrefixes = []string{
		"Elastic-Apm-", "Kubectl-", "Langsmith-", "Ot-Tracer-", "Sec-", "Uberctx-", "X-B3-", "X-Datadog-", "X-Envoy-",
		"X-Fern-", "X-Forwarded-", "X-Instana-", "X-Newrelic-", "X-Sdk-", "X-Stainless-",
	}
	ignoredSuffixes = []string{
		"Access-Token", "Api-Key", "Api-Token", "Auth-Token", "-Client-Request-Id", "-Client-Version", "Private-Token",
		"-Sdk-Version", "-Telemetry", "-User-Agent", "-Useragent",
	}
)

func isIgnoredHeader(name string) bool {
	return slices.Contains(ignoredHeaders, name) || policy.IsReservedHeader(name) ||
		slices.ContainsFunc(ignoredPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) ||
		slices.ContainsFunc(ignoredSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// versionHeaderPattern excludes punctuation other than hyphens: under CGI, X_Api-Version would replace X-Api-Version.
var versionHeaderPattern = regexp.MustCompile(`^[A-Za-z0-9-]+-Version$`)

// isVersionHeader reports whether name selects a version of the API, as Stripe-Version does.
func isVersionHeader(name string) bool { return versionHeaderPattern.MatchString(name) }

// selectHeaders returns those of the caller's headers that are forwarded without being arguments. It denies a
// header of unknown meaning: forwarding it could grant more, as Sudo does, and dropping it would run another call
// than the caller meant, as with Stripe-Account.
func selectHeaders(
	sent http.Header, call *httpcall.Call, server *policy.Server, view *policy.View,
) (http.Header, *enforcer.Denial) {
	header := make(http.Header, 4)
	var deniedNames []string
	for name, values := range sent {
		switch {
		case call.DeclaresHeader(name):
		case slices.Contains(standardHeaders, name):
			header[name] = values
		case isIgnoredHeader(name) || isReplacedByConstant(server, name, values):
		case isVersionHeader(name) && view.GetRedactor(call.Tool) == nil:
			// With redaction, another version could return a masked field under another name.
			header[name] = values
		case !view.IsCredentialHeader(name):
			deniedNames = append(deniedNames, name)
		}
	}
	if deniedNames != nil {
		return nil, denial.Newf(policy.InvalidArguments, "The header %.64s is not a parameter of this tool. "+
			"Remove it, or have it declared in the ToolServer's parameters or headers.", slices.Min(deniedNames))
	}
	return header, nil
}

// isReplacedByConstant reports whether the server's spec.headers set the header to the same value, or pin a version.
func isReplacedByConstant(server *policy.Server, name string, values []string) bool {
	for constantName, constant := range server.Spec.Headers {
		if strings.EqualFold(constantName, name) {
			return isVersionHeader(name) || len(values) == 1 && values[0] == constant
		}
	}
	return false
}

// buildUpstreamHeader merges the header parameters into forwarded.
func buildUpstreamHeader(forwarded http.Header, checked *httpcall.Request, call *enforcer.Call) http.Header {
	maps.Copy(forwarded, checked.Header)
	if checked.ContentType != "" {
		forwarded["Content-Type"] = []string{checked.ContentType}
	}
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if key := forwarded[name]; key != nil {
			// With the canonical name, net/http retries a write whose connection fails, and the server may ignore
			// the header.
			delete(forwarded, name)
			forwarded[strings.ToLower(name)] = key
		}
	}
	if call.IsFiltered() {
		// A byte range of the result, or another format of it, could bypass redaction.
		delete(forwarded, "Range")
		forwarded["Accept"] = []string{"application/json, */*;q=0.1"}
	}
	if call.IsRedacted() && (checked.Method == http.MethodGet || checked.Method == http.MethodHead) {
		// The status would confirm a guess at the ETag, and so at a masked value.
		delete(forwarded, "If-None-Match")
		delete(forwarded, "If-Match")
	}
	return forwarded
}
