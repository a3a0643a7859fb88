package httpclient

import "errors"

// notSentError wraps a failure that occurred before the request had a connection.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

// IsNotSent reports whether an error from Send proves that no byte of the request reached the server:
// name resolution, the dial, the proxy's CONNECT or the TLS handshake failed, or the context ended first.
func IsNotSent(err error) bool {
	_, notSent := errors.AsType[notSentError](err)
	return notSent
}
