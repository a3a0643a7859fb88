package export

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/internal/shared/httpclient"
)

// endpoint is a URL to post to. No error quotes it or its headers, since either may be a secret.
type endpoint struct {
	url    *url.URL
	header http.Header
}

// A redirect would turn a POST into a GET, whose success would be mistaken for delivery.
var httpClient = &http.Client{
	Transport: &http.Transport{
		Proxy: httpclient.SelectProxy, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute,
	},
	Timeout:       20 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// newEndpoint parses headers in OpenTelemetry's format: name=value,name=value, percent-encoded.
func newEndpoint(address, headers string) (endpoint, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return endpoint{}, errors.New("the address must be an http or https URL")
	}
	e := endpoint{url: parsed, header: http.Header{}}
	for pair := range strings.FieldsFuncSeq(strings.TrimSpace(headers), func(r rune) bool { return r == ',' }) {
		name, encoded, found := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if !found || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return endpoint{},
				errors.New("headers must be name=value,name=value, with commas and percent signs in values " +
					"percent-encoded")
		}
		e.header.Add(name, value)
	}
	return e, nil
}

// postBody sends body with the additional headers, and returns up to 64 KiB of the response.
func (e endpoint) postBody(ctx context.Context, body []byte, headers map[string]string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), bytes.NewReader(body))
	var response *http.Response
	if err == nil {
		request.Header = e.header.Clone()
		for name, value := range headers {
			request.Header.Set(name, value)
		}
		response, err = httpClient.Do(request)
	}
	if err != nil {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, &statusError{
			text:       e.url.Host + " responded with " + response.Status,
			statusCode: response.StatusCode,
			retryAfter: parseRetryAfter(response.Header.Get("Retry-After")),
		}
	}
	return io.ReadAll(io.LimitReader(response.Body, 64<<10))
}

// statusError is a response whose status is not 2xx.
type statusError struct {
	text       string
	statusCode int
	retryAfter time.Duration
}

func (r *statusError) Error() string { return r.text }

// parseRetryAfter parses the Retry-After header of OTLP receivers and Slack, as seconds or a date. The result is
// capped at an hour, so that one wrong response does not stop deliveries.
func parseRetryAfter(header string) (delay time.Duration) {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		delay = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		delay = time.Until(at)
	}
	return min(delay, time.Hour)
}
