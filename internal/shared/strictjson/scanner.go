package strictjson

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"sync"
)

// Scanner is a pooled decoder over a byte slice, which it does not copy.
type Scanner struct {
	jsontext.Decoder
	buffer bytes.Buffer
	data   []byte
}

var scanners = sync.Pool{New: func() any { return new(Scanner) }}

// NewScanner returns a Scanner for data, which the caller must release. It is strict unless options disable that.
func NewScanner(data []byte, options ...jsontext.Options) *Scanner {
	s := scanners.Get().(*Scanner)
	s.data = data
	s.buffer = *bytes.NewBuffer(data)
	s.Reset(&s.buffer, options...)
	return s
}

// Release returns s to its pool.
func (s *Scanner) Release() {
	s.data = nil
	s.buffer = bytes.Buffer{}
	s.Reset(&s.buffer)
	scanners.Put(s)
}

// ReadRawValue returns the next value as a slice of the input, which stays valid after Release.
func (s *Scanner) ReadRawValue() ([]byte, error) {
	value, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(s.InputOffset())
	return s.data[end-len(value) : end : end], nil
}

// CheckEndOfInput fails if anything but white space follows what has been read.
func (s *Scanner) CheckEndOfInput() error {
	if len(bytes.TrimLeft(s.data[s.InputOffset():], " \t\r\n")) > 0 {
		return errors.New("unexpected data after the JSON value")
	}
	return nil
}
