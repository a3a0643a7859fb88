package audit

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// File appends records to a file as JSON lines.
type File struct {
	mu   sync.Mutex
	file *os.File
	line []byte
}

// OpenFile opens or creates path with mode 0600, because records hold arguments and results.
func OpenFile(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := terminateLastLine(file); err != nil {
		return nil, errors.Join(fmt.Errorf("checking the last line of %s: %w", path, err), file.Close())
	}
	return &File{file: file}, nil
}

// terminateLastLine appends a newline to a line that a crash truncated, so that the next record has its own line.
func terminateLastLine(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return err
	}
	reader, err := os.Open(file.Name())
	if err != nil {
		return err
	}
	defer reader.Close()
	var last [1]byte
	if _, err := reader.ReadAt(last[:], info.Size()-1); err != nil || last[0] == '\n' {
		return err
	}
	slog.Warn("the audit file ends in an incomplete line; new records start on the next line",
		"file", file.Name(), "offset", info.Size())
	_, err = file.WriteString("\n")
	return err
}

// Record appends record, and returns once the write system call has completed.
func (f *File) Record(record *Record) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.line = append(record.Append(f.line[:0]), '\n')
	n, err := f.file.Write(f.line)
	if err != nil && n > 0 {
		// A full disk leaves a partial line, which would corrupt the next record too.
		if info, statErr := f.file.Stat(); statErr == nil {
			_ = f.file.Truncate(info.Size() - int64(n))
		}
	}
	return err
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }
