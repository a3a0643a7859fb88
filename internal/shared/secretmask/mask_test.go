package secretmask

import (
	"encoding/base64"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestMaskingIsIndependentOfChunkBoundaries(t *testing.T) {
	masker := Masker{}.WithSecrets("token-one", "token-one-longer", "e-longer-still", "a/b+c=d&e", "tiny")
	input := `token-one token-one-longer-still "a\/b+c=d&e" a%2Fb%2Bc%3Dd%26e tiny token-on`
	expected := `********* ********************** "**********" ***************** tiny token-on`
	if actual := masker.MaskString(input); actual != expected {
		t.Fatalf("got %s, expected %s", actual, expected)
	}
	for offset := range len(input) {
		source := io.MultiReader(strings.NewReader(input[:offset]), strings.NewReader(input[offset:]))
		if actual, err := io.ReadAll(&Reader{Masker: masker, Source: source}); string(actual) != expected ||
			err != nil {
			t.Errorf("split at offset %d: got %s, %v, expected %s", offset, actual, err, expected)
		}
	}
	if err := iotest.TestReader(&Reader{Masker: masker, Source: strings.NewReader(input)},
		[]byte(expected)); err != nil {
		t.Error(err)
	}
}

func TestSecretIsMaskedAtAnyBase64Alignment(t *testing.T) {
	const secret = "key?>>~???with-odd-letters"
	masker := Masker{}.Merge(NewBase64Masker(secret))
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
		for _, text := range []string{secret, "a" + secret + "b", "ab" + secret, "Bearer " + secret + "\r\n"} {
			// The characters at either end also encode bits of the adjacent text.
			if masked := masker.MaskString(encoding.EncodeToString([]byte(text))); strings.Count(masked,
				"*") < len(secret)*4/3-1 {
				t.Errorf("%q became %s, expected at least %d asterisks", text, masked, len(secret)*4/3-1)
			}
		}
	}
}

func TestValueBelowMinimumLengthIsNotMasked(t *testing.T) {
	for size := range MinSecretLength {
		short := "abcde"[:size]
		text := short + " " + base64.StdEncoding.EncodeToString([]byte(short))
		if actual := NewBase64TokenMasker(short).WithSecrets(short).MaskString(text); actual != text {
			t.Errorf("%q became %q, expected no change", text, actual)
		}
	}
}

func TestMaskingDoesNotDelayEvents(t *testing.T) {
	source, sink := io.Pipe()
	go func() { _, _ = io.WriteString(sink, "data: token\n\n") }()
	buffer := make([]byte, 64)
	n, _ := (&Reader{Masker: Masker{}.WithSecrets("token-one"), Source: source}).Read(buffer)
	testutil.AssertEqual(t, "first read", "data: token\n\n", string(buffer[:n]))
}
