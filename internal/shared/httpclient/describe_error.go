package httpclient

import (
	"errors"
	"net/url"
	"strings"
)

// DescribeError returns the message of a transport error without the response bytes that net/http quotes
// in it. Those bytes are often a fragment of a line, so a credential in them may not be recognizable.
func DescribeError(err error) string {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	message := err.Error()
	if IsNotSent(err) {
		return message
	}
	message, _, _ = strings.Cut(message, `"`)
	if index := strings.Index(message, "malformed "); index >= 0 {
		description, _, _ := strings.Cut(message[index:], ": ")
		message = message[:index] + description
	}
	return strings.TrimRight(message, ": ")
}
