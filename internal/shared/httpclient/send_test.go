package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
)

// startEchoServer responds with the request that it received, or blocks if the query is "hang".
func startEchoServer(t *testing.T) *url.URL {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.RawQuery == "hang" {
			<-r.Context().Done()
		}
		w.Header().Set("Received-Request",
			fmt.Sprintf("%s %s %s %q %q", r.Method, r.Host, r.RequestURI, r.Header, body))
	}))
	t.Cleanup(server.Close)
	target, _ := url.Parse(server.URL)
	return target
}

func TestDirectRequestEqualsTransportRequest(t *testing.T) {
	base := startEchoServer(t)
	for _, method := range []string{"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"} {
		for _, c := range []struct{ path, name, value, token, body string }{
			{"", "Accept", "*/*", "t", ""},
			{"/a%2Fb/é?q=a+b&r=%00", "X-Text", "é\tb", "t", `{"a":1}`},
			{"/large", "X-Text", strings.Repeat("x", maxDirectRequestBytes), "t", "body"},
			{"/", "Authorization", "the caller's", "t", ""},
			{"/", "X-Text", "a\r\nX-Smuggled: 1", "t", ""},
			{"/", "X-Text: a\r\nX-Smuggled", "1", "t", ""},
			{"/", "X-Text", "a\x00b", "t", ""},
			{"/", "Accept", "*/*", "t\nX-Smuggled: 1", ""},
		} {
			getReceivedRequest := func(send func(*Request) (*http.Response, error)) string {
				target, _ := base.Parse(c.path)
				response, err := send(&Request{
					Method:  method,
					URL:     target,
					Header:  http.Header{"User-Agent": {"test"}, c.name: {c.value, "second"}},
					Signer:  HeaderSigner{Name: "Authorization", Value: "Bearer " + c.token},
					Body:    []byte(c.body),
					Timeout: time.Minute,
				})
				if err != nil {
					return "rejected"
				}
				defer response.Body.Close()
				return response.Header.Get("Received-Request")
			}
			actual := getReceivedRequest(func(request *Request) (*http.Response, error) {
				return Send(t.Context(), request)
			})
			expected := getReceivedRequest(func(request *Request) (*http.Response, error) {
				testutil.RequireNoError(t, request.Signer.Sign(request))
				body := &responseBody{parent: t.Context(), startTime: time.Now(), timeout: time.Minute}
				return body.sendByTransport(request)
			})
			if actual != expected || strings.Contains(actual, "Smuggled") {
				t.Errorf("%s %.80q: the server read %.300s, expected %.300s", method, c, actual, expected)
			}
		}
	}
}

// signerFunc adapts a function to Signer.
type signerFunc func(*Request) error

func (f signerFunc) Sign(request *Request) error { return f(request) }

func TestSignerReceivesFinalRequest(t *testing.T) {
	target := startEchoServer(t).ResolveReference(&url.URL{Path: "/items"})
	request := &Request{
		Method: "PUT", URL: target, Header: http.Header{"User-Agent": {"test"}}, Body: []byte("{}"),
		Timeout: time.Minute,
		Signer: signerFunc(func(r *Request) error {
			r.Header.Set("Signature", fmt.Sprintf("%s;%s;%s;%s", r.Method, r.URL, r.Header.Get("User-Agent"), r.Body))
			return nil
		}),
	}
	response := testutil.Must(Send(t.Context(), request))(t)
	defer response.Body.Close()
	testutil.AssertEqual(t, "received request", fmt.Sprintf(
		`PUT %s /items map["Content-Length":["2"] "Signature":["PUT;%s;test;{}"] "User-Agent":["test"]] "{}"`,
		target.Host, target), response.Header.Get("Received-Request"))

	request.Signer = signerFunc(func(*Request) error { return errors.New("the key has expired") })
	_, err := Send(t.Context(), request) //nolint:bodyclose // There is no response.
	testutil.AssertEqual(t, "error", "cannot sign the request: the key has expired", fmt.Sprint(err))
	testutil.AssertEqual(t, "IsNotSent", true, IsNotSent(err))
}

func TestCookieCredentialKeepsOtherCookies(t *testing.T) {
	request := &Request{Header: http.Header{}}
	AddCookies(request.Header, "route=a; session=stale")
	testutil.RequireNoError(t, HeaderSigner{Name: "Cookie", Value: "theme=x; session=key"}.Sign(request))
	testutil.AssertEqual(t, "header", http.Header{"Cookie": {"theme=x; session=key; route=a"}}, request.Header)
}

func TestBodyStreamIsSentWithOrWithoutLength(t *testing.T) {
	target := startEchoServer(t)
	for length, expectedHeader := range map[int64]string{4: `"Content-Length":["4"] `, -1: ""} {
		response := testutil.Must(Send(t.Context(), &Request{
			Method: "PUT", URL: target, Header: http.Header{"User-Agent": {"test"}}, Timeout: time.Minute,
			BodyStream: strings.NewReader("file"), BodyStreamLength: length,
		}))(t)
		testutil.RequireNoError(t, response.Body.Close())
		testutil.AssertEqual(t, "received request",
			fmt.Sprintf(`PUT %s / map[%s"User-Agent":["test"]] "file"`, target.Host, expectedHeader),
			response.Header.Get("Received-Request"))
	}
}

func TestRequestOnReusedConnectionHonorsTimeoutAndCancellation(t *testing.T) {
	target := startEchoServer(t)
	errCanceled := errors.New("the caller cancelled")
	send := func(ctx context.Context, query string, timeout time.Duration) error {
		response, err := Send(ctx, &Request{
			Method:  "GET",
			URL:     target.ResolveReference(&url.URL{RawQuery: query}),
			Header:  http.Header{},
			Timeout: timeout,
		})
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}
	for _, wait := range []time.Duration{contextWatchDelay / 10, contextWatchDelay * 2} {
		for _, expected := range []error{ErrTimeout, errCanceled} {
			testutil.RequireNoError(t, send(t.Context(), "", time.Minute))
			ctx := t.Context()
			timeout := wait
			if errors.Is(expected, errCanceled) {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, wait, errCanceled)
				defer cancel()
				timeout = time.Hour
			}
			if err := send(ctx, "hang", timeout); !errors.Is(err, expected) {
				t.Errorf("after %s: got %v, expected %v", wait, err, expected)
			}
		}
	}
}
