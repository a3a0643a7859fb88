package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// maxRecordLine is far above what the sidecar writes, which caps arguments and results.
const maxRecordLine = 64 << 20

// readDecisions is readRecords for the decision records alone.
func (a *app) readDecisions(paths []string, visit func(*audit.Record) error) error {
	return a.readRecords(paths, func(record *audit.Record) error {
		if record.Type != audit.TypeDecision {
			return nil
		}
		return visit(record)
	})
}

// readRecords calls visit for each record of a call in the JSON lines files at paths, or in standard input if
// paths is empty. It buffers one line at a time.
func (a *app) readRecords(paths []string, visit func(*audit.Record) error) error {
	if len(paths) == 0 {
		if isTerminal(a.In) {
			return errors.New("name a file of audit records, or pipe them in from 'remit audit -o json'")
		}
		paths = []string{manifest.Stdin}
	}
	progress := a.newProgressCounter("calls")
	defer progress.clear()
	visitWithProgress := func(record *audit.Record) error {
		if record.Kind == audit.KindDefinition {
			return nil
		}
		if record.Type == audit.TypeDecision {
			progress.increment()
		}
		return visit(record)
	}
	for _, path := range paths {
		if err := a.readRecordFile(path, visitWithProgress); err != nil {
			return err
		}
	}
	// Empty input, as from a failed command earlier in a pipe, must not be reported as a trail with no changes.
	if progress.count == 0 {
		return fmt.Errorf("found no record of a call in %s", strings.Join(paths, ", "))
	}
	return nil
}

func (a *app) readRecordFile(path string, visit func(*audit.Record) error) error {
	name, input := "stdin", a.In
	if path != manifest.Stdin {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, input = path, file
	}
	scanner := bufio.NewScanner(manifest.NewTextReader(input))
	scanner.Buffer(make([]byte, 256<<10), maxRecordLine)
	line := 1
	// An incomplete record indicates a crash if more records follow, and truncated input otherwise.
	var incompleteErr error
	var incompleteLine int
	for ; scanner.Scan(); line++ {
		if len(bytes.TrimSpace(scanner.Bytes())) == 0 {
			continue
		}
		if incompleteErr != nil {
			fmt.Fprintf(a.ErrOut, "%s:%d: skipped an incomplete record\n", name, incompleteLine)
			incompleteErr = nil
		}
		record, err := audit.Parse(scanner.Bytes())
		if err == nil && record.Type != audit.TypeDecision && record.Type != audit.TypeResult {
			err = fmt.Errorf(`the record's "type" is %.40q, not decision or result`, record.Type)
		}
		if err != nil {
			err = fmt.Errorf("%s:%d: expected one audit record on each line, as JSON: %w", name, line, err)
			if !errors.Is(err, io.ErrUnexpectedEOF) || !bytes.HasPrefix(scanner.Bytes(), []byte(`{"`)) {
				return err
			}
			incompleteErr = err
			incompleteLine = line
			continue
		}
		if err := visit(record); err != nil {
			return fmt.Errorf("%s:%d: %w", name, line, err)
		}
	}
	if err := scanner.Err(); err != nil {
		return fmt.Errorf("%s:%d: %w", name, line, err)
	}
	return incompleteErr
}
