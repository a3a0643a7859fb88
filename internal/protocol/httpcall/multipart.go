package httpcall

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	maxPartHeaderBytes = 4 << 10
	// maxEpilogueBytes bounds the text after the last boundary, which has no meaning.
	maxEpilogueBytes = 4 << 10
	// partOverheadBytes is charged for each part, in addition to the copies of its headers and text.
	partOverheadBytes = 1 << 10
)

var identityEncodings = []string{"binary", "8bit", "7bit"}

// multipartReader reads a multipart/form-data body into a call's arguments.
type multipartReader struct {
	call  *Call
	store *FileStore
	// fields are the parts that are not files, and owners their parameters by name.
	fields []pair
	owners map[string]*parameter
	// files has the arguments of each file parameter's parts.
	files     map[*parameter][]any
	textBytes int
}

func (m *multipartReader) readParts(ctx context.Context, body io.Reader) error {
	m.owners, m.files = map[string]*parameter{}, map[*parameter][]any{}
	parts := multipart.NewReader(body, m.call.body.boundary)
	for partCount := 0; ; partCount++ {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped io.EOF means that the body is truncated.
			break
		}
		if err != nil {
			return fmt.Errorf("the multipart body cannot be read: %w", err)
		}
		if partCount == maxPairs {
			return fmt.Errorf("the multipart body has more than %d parts", maxPairs)
		}
		if err := m.readPart(ctx, part); err != nil {
			return err
		}
	}
	// Reading to the end verifies the length, and the checksum of a compressed body.
	if _, err := io.CopyN(io.Discard, body, maxEpilogueBytes); !errors.Is(err, io.EOF) {
		err = cmp.Or(err, errors.New("text follows its last part"))
		return fmt.Errorf("the multipart body cannot be read: %w", err)
	}
	return m.addArguments()
}

func (m *multipartReader) addArguments() error {
	for p, files := range m.files {
		var argument any = files
		if !m.call.operation.getSchema(p).HasType("array") {
			if argument = files[0]; len(files) > 1 {
				return fmt.Errorf("the file %.64q %w", p.Name, errRepeated)
			}
		}
		if err := m.call.addFileArgument(p, argument); err != nil {
			return err
		}
	}
	return m.call.addPairs(m.fields, func(name string) (*parameter, error) { return m.owners[name], nil })
}

func (m *multipartReader) readPart(ctx context.Context, part *multipart.Part) error {
	name, fileName, err := parsePartHeader(part.Header)
	if err != nil {
		return err
	}
	contentType := part.Header.Get("Content-Type")
	headerBytes := len(part.Header.Get("Content-Disposition")) + len(contentType)
	if err := m.reserveTextMemory(ctx, headerBytes+partOverheadBytes/memory.ArgumentsCost.Copies); err != nil {
		return err
	}
	p, err := m.call.operation.resolvePair(v1alpha1.InBody, name)
	if err != nil {
		return err
	}
	if p.File {
		file := storedFile{parameter: p, name: fileName, contentType: contentType}
		argument, err := m.call.storeFile(m.store, file, part)
		m.files[p] = append(m.files[p], argument)
		return err
	}
	if m.owners[name], err = m.applyPartType(p, name, contentType); err != nil {
		return err
	}
	// FormData names a document "blob".
	if fileName != nil && m.owners[name].ContentType == "" {
		return fmt.Errorf("the part %.64q is a file, and the tool's http.parameters do not declare it as one", name)
	}
	text, err := m.readText(ctx, part)
	if err != nil {
		return fmt.Errorf("the part %.64q cannot be read: %w", name, err)
	}
	if m.owners[name] != p && (p.Style != "" || isStringOrStringList(strictjson.Raw(text))) {
		return fmt.Errorf("the part %.64q is JSON, which a server that expects text would read as another value; "+
			"send it as text, or give the parameter that contentType in the tool's http.parameters", name)
	}
	m.fields = append(m.fields, pair{name: name, value: text})
	return nil
}

// isStringOrStringList reports whether document is a JSON string, or an array that has a string item.
func isStringOrStringList(document strictjson.Raw) bool {
	value, _ := strictjson.Decode(document) // parseDocument denies invalid JSON.
	items, isArray := value.([]any)
	if !isArray {
		items = []any{value}
	}
	return slices.ContainsFunc(items, func(item any) bool {
		_, isString := item.(string)
		return isString
	})
}

// applyPartType returns p as a JSON parameter if the part says that it is one, which is OpenAPI's default for an
// object.
func (m *multipartReader) applyPartType(p *parameter, name, contentType string) (*parameter, error) {
	if contentType == "" {
		return p, nil
	}
	mediaType, err := policy.ParseMediaType(contentType)
	if err != nil {
		return nil, fmt.Errorf("the part %.64q: %w", name, err)
	}
	if !isJSON(mediaType) || p.ContentType != "" || name != p.Name {
		return p, nil
	}
	document := p.HTTPParameter
	document.Style, document.Explode, document.ContentType = "", nil, mediaType
	return &parameter{HTTPParameter: document}, nil
}

func (m *multipartReader) readText(ctx context.Context, part io.Reader) (string, error) {
	const chunkBytes = 32 << 10
	var text bytes.Buffer
	for {
		n, err := text.ReadFrom(io.LimitReader(part, chunkBytes))
		if err == nil {
			err = m.reserveTextMemory(ctx, int(n))
		}
		if err != nil || n < chunkBytes {
			return text.String(), err
		}
	}
}

func (m *multipartReader) reserveTextMemory(ctx context.Context, size int) error {
	if m.textBytes += size; m.textBytes > MaxBodyBytes {
		return fmt.Errorf("%w: the fields exceed %d MiB", memory.ErrTooLarge, MaxBodyBytes>>20)
	}
	return memory.FromContext(ctx).Add(ctx, memory.Request, memory.ArgumentsCost.Copies*size)
}

// parsePartHeader denies a header that would change how a server reads the part. fileName is nil if there is none.
func parsePartHeader(header textproto.MIMEHeader) (name string, fileName *string, _ error) {
	for key, values := range header {
		isKnown := key == "Content-Disposition" || key == "Content-Type" || key == "Content-Length" ||
			key == "Content-Transfer-Encoding" && slices.Contains(identityEncodings, strings.ToLower(values[0]))
		if !isKnown || len(values) > 1 || len(values[0]) > maxPartHeaderBytes {
			return "", nil, fmt.Errorf("a part's %.64s header is not supported, is repeated or is too long", key)
		}
	}
	disposition, parameters, err := mime.ParseMediaType(header.Get("Content-Disposition"))
	name = parameters["name"]
	if err != nil || disposition != "form-data" || name == "" {
		return "", nil, errors.New(`a part has no valid Content-Disposition, such as form-data; name="file"`)
	}
	if text, exists := parameters["filename"]; exists {
		fileName = &text
	}
	// With _charset_, a server would decode the other fields in another encoding.
	if !isQuotable(name) || !isQuotable(parameters["filename"]) || strings.EqualFold(name, "_charset_") {
		return "", nil, fmt.Errorf("the part %.64q is _charset_, or has a quote, a backslash, a control "+
			"character or an RFC 2047 encoded word in its name or file name", name)
	}
	return name, fileName, nil
}

// isQuotable reports whether every server reads text as itself between quotes. Java and ASP.NET servers decode an
// RFC 2047 encoded word, such as =?utf-8?q?a.sh?=.
func isQuotable(text string) bool {
	if _, rest, _ := strings.Cut(text, "=?"); strings.Contains(rest, "?=") {
		return false
	}
	return utf8.ValidString(text) && !strings.ContainsAny(text, `"\`) && !strings.ContainsFunc(text, unicode.IsControl)
}

// multipartWriter builds a multipart/form-data body with a new random boundary. It holds only the text in memory.
type multipartWriter struct {
	writer *multipart.Writer
	text   bytes.Buffer
}

func newMultipartWriter() *multipartWriter {
	m := new(multipartWriter)
	m.writer = multipart.NewWriter(&m.text)
	return m
}

func (m *multipartWriter) createPart(name string, fileName *string, contentType string) io.Writer {
	disposition := `form-data; name="` + name + `"`
	if fileName != nil {
		disposition += `; filename="` + *fileName + `"`
	}
	header := textproto.MIMEHeader{"Content-Disposition": {disposition}}
	if contentType != "" {
		header.Set("Content-Type", contentType)
	}
	part, _ := m.writer.CreatePart(header) // Writing to a bytes.Buffer cannot fail.
	return part
}

func (m *multipartWriter) addField(field pair, contentType string) error {
	if !isQuotable(field.name) {
		return fmt.Errorf("has the name %.64q, which cannot be written in a multipart body", field.name)
	}
	_, err := io.WriteString(m.createPart(field.name, nil, contentType), field.value)
	return err
}

// setRequestBody sets the body of request. The files come last, as servers that stream them require. files may be nil.
func (m *multipartWriter) setRequestBody(files *fileSet, request *Request) {
	request.ContentType = m.writer.FormDataContentType()
	if files == nil {
		_ = m.writer.Close()
		request.Body = m.text.Bytes()
		return
	}
	var readers []io.Reader
	flushText := func() {
		request.StreamLength += int64(m.text.Len())
		readers = append(readers, bytes.NewReader(m.text.Bytes()))
		m.text = bytes.Buffer{}
	}
	for _, file := range files.files {
		m.createPart(file.parameter.Name, file.name, file.contentType)
		flushText()
		readers = append(readers, files.openFile(file))
		request.StreamLength += file.size
	}
	_ = m.writer.Close()
	flushText()
	request.Stream = io.MultiReader(readers...)
}
