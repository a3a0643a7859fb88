package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	formatCSV = "csv"
	// maxCellWidth keeps one long value from widening every row of a table beyond the screen.
	maxCellWidth = 48
)

// callPrinter prints calls batch by batch, in constant memory.
type callPrinter struct {
	out           *bufio.Writer
	format        string
	count         int
	headerWritten bool
	// widths never shrink, so that the batches of a table stay aligned.
	widths []int
}

func newCallPrinter(w io.Writer, format string) *callPrinter {
	return &callPrinter{out: bufio.NewWriterSize(w, 64<<10), format: format}
}

func (p *callPrinter) isTable() bool { return p.format == formatTable || p.format == formatWide }

func (p *callPrinter) printPage(calls []store.Call) error { return p.printBatch(calls, false) }

// printUpdates prints a batch from auditclient.Follow, which delivers each allowed call first as a decision,
// and again with its result.
func (p *callPrinter) printUpdates(calls []store.Call) error {
	if p.format == formatJSON {
		return p.printBatch(calls, true)
	}
	// A decision whose result is in the same batch needs no row of its own.
	hasResult := map[string]bool{}
	for _, call := range calls {
		hasResult[call.Decision.Call] = call.Result != nil
	}
	var rows []store.Call
	for _, call := range calls {
		if call.Result != nil || !hasResult[call.Decision.Call] {
			rows = append(rows, call)
		}
	}
	return p.printBatch(rows, false)
}

func (p *callPrinter) printBatch(calls []store.Call, onlyLatest bool) error {
	p.count += len(calls)
	switch p.format {
	case formatJSON:
		for _, call := range calls {
			if call.Result == nil || !onlyLatest {
				p.writeJSONLine(call.Decision)
			}
			if call.Result != nil {
				p.writeJSONLine(call.Result)
			}
		}
	case formatCSV:
		if err := csv.NewWriter(p.out).WriteAll(p.buildCSVRows(calls)); err != nil {
			return err
		}
	default:
		p.writeTable(calls)
	}
	return p.out.Flush()
}

func (p *callPrinter) writeJSONLine(record *audit.Record) {
	for _, raw := range record.RawFields() {
		// A tab between tokens would be escaped, which is not JSON.
		if strings.ContainsRune(string(*raw), '\t') {
			_ = raw.Compact()
		}
	}
	fmt.Fprintln(p.out, textutil.EscapeLine(string(record.Append(nil))))
}

func (p *callPrinter) buildCSVRows(calls []store.Call) (rows [][]string) {
	if !p.headerWritten {
		p.headerWritten = true
		rows = append(rows, []string{
			"time", "call", "agent", "user", "session", "server", "tool", "action", "arguments", "decision", "reason",
			"message", "rule", "policy", "confirmation", "confirmedBy", "trace", "outcome", "result", "resultDigest",
			"resultSize", "durationMs",
		})
	}
	for _, call := range calls {
		decision := call.Decision
		result := cmp.Or(call.Result, new(audit.Record))
		row := []string{
			decision.Time.UTC().Format(time.RFC3339Nano), decision.Call, decision.Agent, decision.User,
			decision.Session, decision.Server, decision.Tool, decision.Action, string(decision.Arguments),
			decision.Decision, decision.Reason, decision.Message, decision.Rule, decision.Policy,
			decision.Confirmation, decision.ConfirmedBy, decision.Trace,
			result.Outcome, string(result.Result), result.ResultDigest, "", "",
		}
		for i, cell := range row {
			row[i] = escapeCSVCell(cell)
		}
		if call.Result != nil {
			row[len(row)-2] = strconv.FormatInt(result.ResultSize, 10)
			row[len(row)-1] = strconv.FormatFloat(result.DurationMs, 'f', -1, 64)
		}
		rows = append(rows, row)
	}
	return rows
}

// formulaPrefixes are the characters that start a formula in a spreadsheet, with their full-width forms.
const formulaPrefixes = "=+-@＝＋－＠"

// escapeCSVCell keeps a spreadsheet from evaluating cell. In locales whose list separator is a
// semicolon, a new cell starts after each semicolon.
func escapeCSVCell(cell string) string {
	parts := strings.Split(textutil.EscapeLine(cell), ";")
	for i, part := range parts {
		first, _ := utf8.DecodeRuneInString(strings.TrimLeft(part, ` "`))
		if strings.ContainsRune(formulaPrefixes, first) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

func (p *callPrinter) writeTable(calls []store.Call) {
	var rows [][]string
	if !p.headerWritten && len(calls) > 0 {
		p.headerWritten = true
		rows = append(rows, p.formatCells("TIME", "AGENT", "USER", "SESSION", "TOOL", "VERDICT", "DETAIL", "CALL",
			"RULE", "ARGUMENTS"))
	}
	for _, call := range calls {
		decision := call.Decision
		detail := call.Decision.Reason
		if result := call.Result; result != nil {
			detail = strings.TrimSpace(fmt.Sprintf("%s %.0fms %s", result.Outcome, result.DurationMs, detail))
			if result.Usage != nil {
				detail += " " + formatCount(result.Usage.SumTokens(), "token")
			}
		}
		rows = append(rows, p.formatCells(decision.Time.UTC().Format(time.RFC3339), decision.Agent, decision.User,
			decision.Session, formatToolName(decision), decision.Decision, detail, decision.Call, decision.Rule,
			string(decision.Arguments)))
	}
	for _, row := range rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			fmt.Fprintf(p.out, "%-*s   ", p.widths[i], cell)
		}
		fmt.Fprintln(p.out, row[last])
	}
}

// formatToolName returns the name that --tool accepts for a record.
func formatToolName(record *audit.Record) string {
	if record.Server == "" || record.Tool == "" {
		return record.Server + record.Tool
	}
	return record.Server + "/" + record.Tool
}

// formatCells escapes row and widens the columns to fit it. Only -o wide has the last three cells, and
// never truncates.
func (p *callPrinter) formatCells(row ...string) []string {
	if p.format != formatWide {
		row = row[:len(row)-3]
	}
	if p.widths == nil {
		p.widths = make([]int, len(row))
	}
	for i, cell := range row {
		runes := []rune(cmp.Or(textutil.EscapeLine(cell), "-"))
		if len(runes) > maxCellWidth && p.format != formatWide {
			runes = append(runes[:maxCellWidth-1], '…')
		}
		row[i] = string(runes)
		p.widths[i] = max(p.widths[i], min(len(runes), maxCellWidth))
	}
	return row
}
