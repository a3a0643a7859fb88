package llm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// maxFormParts bounds the fields and files of a form.
const maxFormParts = 256

// form is a multipart/form-data body that the sidecar has encoded, so that the provider reads the checked fields.
type form struct {
	contentType string
	data        []byte
}

func isForm(contentType string) bool {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	return mediaType == "multipart/form-data"
}

// parseForm returns an object with a member for each field of data. Only a model's name has its value there.
func parseForm(data []byte, contentType string) (fields *jsontree.Node, encoded *form, _ error) {
	_, parameters, _ := mime.ParseMediaType(contentType) // isForm has parsed it.
	reader := multipart.NewReader(bytes.NewReader(data), parameters["boundary"])
	buffer := bytes.NewBuffer(make([]byte, 0, len(data)+16<<10))
	writer := multipart.NewWriter(buffer)
	fields = jsontree.NewObject()
	for range maxFormParts {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a truncated form.
			err = writer.Close()
			return fields, &form{contentType: writer.FormDataContentType(), data: buffer.Bytes()}, err
		}
		if err == nil {
			err = copyFormPart(writer, part, fields)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the multipart body is invalid: %w", err)
		}
	}
	return nil, nil, fmt.Errorf("the multipart body has %d or more parts", maxFormParts)
}

func copyFormPart(writer *multipart.Writer, part *multipart.Part, fields *jsontree.Node) error {
	needsEscape := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }
	if strings.ContainsFunc(part.FormName(), needsEscape) {
		return fmt.Errorf("the field name %q is not plain ASCII", provider.TruncateName(part.FormName()))
	}
	// The SDKs encode a list or an object as NAME[] or NAME[KEY].
	field, _, _ := strings.Cut(part.FormName(), "[")
	var source io.Reader = part
	if slices.Contains(strings.Fields(provider.ModelFields), field) {
		model, err := io.ReadAll(io.LimitReader(part, 1<<10))
		if err != nil || part.FormName() != "model" || fields.Get(field) != nil || !utf8.Valid(model) {
			return errors.New(`the model must be one field "model" of UTF-8 text`)
		}
		fields.Set(field, string(model))
		source = bytes.NewReader(model)
	} else {
		fields.Set(field, true)
	}
	header := textproto.MIMEHeader{"Content-Disposition": {`form-data; name="` + part.FormName() + `"`}}
	if part.FileName() != "" {
		header.Set("Content-Disposition", multipart.FileContentDisposition(part.FormName(), part.FileName()))
		header.Set("Content-Type", cmp.Or(part.Header.Get("Content-Type"), "application/octet-stream"))
	}
	destination, err := writer.CreatePart(header)
	if err == nil {
		_, err = io.Copy(destination, source)
	}
	return err
}
