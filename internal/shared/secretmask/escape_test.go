package secretmask

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
	"unicode/utf16"
)

func TestMaskerMasksKnownEscapings(t *testing.T) {
	for secret, escapings := range map[string][]string{
		"s3cr3t/Key+With=odd": {
			`s3cr3t/Key\u002BWith=odd`, `s3cr3t/Key+With\u003dodd`, `s3cr3t%2fKey%2bWith%3dodd`,
			`s3cr3t/Key%2BWith%3Dodd`,
			`s3cr3t\\\/Key%252BWith%5Cu003dodd`, `\u00733cr3t\/Key%2bWith=od\\u0064`,
		},
		"a/b+c d\"e":     {`a%2Fb%2Bc+d%22e`, `a\/b+c d\"e`, `a%5C%2Fb%2Bc%20d%5C%22e`},
		"key\nline\ttwo": {`key\nline\ttwo`, `key%0Aline%09two`, `key\\nline\\ttwo`, `key\u000aline\u0009two`},
		"pé😀-secret":     {`p\u00e9\ud83d\ude00-secret`, `p%C3%A9%F0%9F%98%80-secret`},
		"péché-secret":   {`p\u00c3\u00a9ch\u00c3\u00a9-secret`},
		`p%41ss\word`:    {`p%41ss\word`, `p%2541ss%5Cword`, `p%41ss\\word`},
	} {
		for _, escaped := range escapings {
			expected := "<" + strings.Repeat("*", len(escaped)) + ">"
			if actual := (Masker{}).WithSecrets(secret).MaskString("<" + escaped + ">"); actual != expected {
				t.Errorf("masking %s returned %s, expected %s", escaped, actual, expected)
			}
		}
	}
}

// escapeRandomly applies one layer of JSON or percent escaping. rate is the share of letters and digits
// that it escapes.
func escapeRandomly(random *rand.Rand, text string, rate float64) string {
	var escaped strings.Builder
	isJSON := random.IntN(2) == 0
	hexVerb := []string{"x", "X"}[random.IntN(2)]
	for _, c := range text {
		isAlphanumeric := c < unicode.MaxASCII && (unicode.IsLetter(c) || unicode.IsDigit(c))
		isRequired := isJSON && (c == '"' || c == '\\') || !isJSON && c == '%'
		switch {
		case isAlphanumeric && random.Float64() >= rate, !isAlphanumeric && !isRequired && random.IntN(3) == 0:
			escaped.WriteRune(c)
		case !isJSON:
			for _, b := range []byte(string(c)) {
				fmt.Fprintf(&escaped, "%%%02"+hexVerb, b)
			}
		case strings.ContainsRune(`"\/`, c) && random.IntN(2) == 0:
			escaped.WriteString(`\` + string(c))
		default:
			for _, unit := range utf16.AppendRune(nil, c) {
				fmt.Fprintf(&escaped, `\u%04`+hexVerb, unit)
			}
		}
	}
	return escaped.String()
}

func TestMaskerMasksRandomEscapingsInAnyChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune(`abcdefnuxyzABEKW0123457/+=-_.~&<"%\é😀`)
	for range 2000 {
		runes := make([]rune, 12+random.IntN(20))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		// A backslash at either end is indistinguishable from an escape, and is not masked.
		secret := strings.TrimLeft(string(runes), `\`) + "Z"
		escaped := secret
		rate := []float64{0, 0, 0.2, 1}[random.IntN(4)]
		for range 1 + random.IntN(3) {
			escaped = escapeRandomly(random, escaped, rate)
		}
		masker := Masker{}.WithSecrets("another-secret", secret)
		const before, after = `{"a":"50%25 \"off\" `, ` \u00e9"}`
		input := before + escaped + after
		expected := before + strings.Repeat("*", len(escaped)) + after
		if actual := masker.MaskString(input); actual != expected {
			t.Fatalf("secret %s: masking %s returned %s, expected %s", secret, input, actual, expected)
		}
		split := random.IntN(len(input))
		sources := []io.Reader{io.MultiReader(strings.NewReader(input[:split]), strings.NewReader(input[split:]))}
		if len(input) < 200 {
			sources = append(sources, iotest.OneByteReader(strings.NewReader(input)))
		}
		for _, source := range sources {
			actual, err := io.ReadAll(&Reader{Masker: masker, Source: source})
			if err != nil || string(actual) != expected {
				t.Fatalf("secret %s: streaming %s returned %s, %v; expected %s", secret, input, actual, err, expected)
			}
		}
	}
}

func TestMaskerPreservesTextWithoutSecrets(t *testing.T) {
	masker := Masker{}.WithSecrets("s3cr3t/Key+With=odd", "new\nline")
	for _, unit := range []string{
		`\`, `%`, `%4`, `%5C`, `\u`, `\\u%`, `25%25`, `s3cr3t%2FKey%2BWith%3Dod `, `a\n\"b\"\/`,
	} {
		input := strings.Repeat(unit, 2000)
		actual, err := io.ReadAll(&Reader{Masker: masker, Source: iotest.HalfReader(strings.NewReader(input))})
		if err != nil || string(actual) != input {
			t.Errorf("masking repeated %s changed it or failed (%v), expected the input unchanged", unit, err)
		}
	}
}

func BenchmarkMaskWithoutSecret(b *testing.B) {
	masker := Masker{}.WithSecrets("s3cr3t/Key+With=odd",
		"eyJhbGciOiJFUzI1NiJ9.e30.c2ln").Merge(NewBase64Masker("s3cr3t/Key+With=odd"))
	const record = `{"id":1001,"name":"Ada Byron","note":"asked about the price of the larger plan"},`
	for name, unit := range map[string]string{
		"plain": record, "json": strings.ReplaceAll(record, `"`, `\"`), "percent": url.QueryEscape(record),
	} {
		data := []byte(strings.Repeat(unit, 400))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				masker.MaskBytes(data)
			}
		})
	}
}
