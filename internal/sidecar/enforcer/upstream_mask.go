package enforcer

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/secretmask"
)

// maskResponse masks credentials in the status line, the headers and the body of response.
func (u *Upstream) maskResponse(response *http.Response) {
	response.Status = u.masker.MaskString(response.Status)
	for name, values := range response.Header {
		if u.isCredentialInName(name) {
			delete(response.Header, name)
		}
		for i, value := range values {
			values[i] = u.masker.MaskString(value)
		}
	}
	body := &maskedBody{Closer: response.Body, upstream: u}
	body.reader = secretmask.Reader{Masker: u.masker, Source: response.Body}
	response.Body = body
}

// isCredentialInName ignores case for the call's own credential, because net/http changes the case of header names.
func (u *Upstream) isCredentialInName(name string) bool {
	token := u.signer.Token
	if len(token) >= secretmask.MinSecretLength && len(name) >= len(token) {
		lowerName := strings.ToLower(name)
		if (secretmask.Masker{}).WithSecrets(strings.ToLower(token)).MaskString(lowerName) != lowerName {
			return true
		}
	}
	return u.masker.MaskString(name) != name
}

type maskedBody struct {
	io.Closer
	reader   secretmask.Reader
	upstream *Upstream
}

func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.upstream.maskError(err)
	}
	return n, err
}

// maskError returns err with a message that is safe to show to the agent. errors.Is still finds its causes.
func (u *Upstream) maskError(err error) error {
	if message := u.masker.MaskString(httpclient.DescribeError(err)); message != err.Error() {
		return &maskedError{message: message, cause: err}
	}
	return err
}

type maskedError struct {
	message string
	cause   error
}

func (e *maskedError) Error() string { return e.message }
func (e *maskedError) Unwrap() error { return e.cause }
