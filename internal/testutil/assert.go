// Package testutil has the assertions that all tests share. Its subpackages start real servers and programs.
package testutil

import "github.com/google/go-cmp/cmp"

// T is the part of testing.TB that the assertions need, which rapid.T has too.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatal(args ...any)
}

// RequireNoError stops the test if err is not nil.
func RequireNoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns a function that returns value, or stops the test if err is not nil: Must(os.ReadFile(path))(t).
func Must[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		RequireNoError(t, err)
		return value
	}
}

// AssertEqual fails the test, and prints the difference, unless actual equals expected. subject names what is compared.
func AssertEqual[V any](t T, subject string, expected, actual V, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, options...); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", subject, diff)
	}
}
