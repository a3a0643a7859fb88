package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"toolremit.dev/toolremit/internal/cli/yamlnode"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The values of -o that several commands take.
const (
	formatText  = "text"
	formatTable = "table"
	formatWide  = "wide"
	formatJSON  = "json"
	formatYAML  = "yaml"
)

// outputFlag is the value of -o.
type outputFlag struct {
	format  string
	formats []string
}

// addOutputFlag adds -o with its completion. The first format is the default.
func addOutputFlag(cmd *cobra.Command, formats ...string) *outputFlag {
	o := &outputFlag{format: formats[0], formats: formats}
	cmd.Flags().VarP(o, "output", "o", "Output format: "+strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return o
}

func (o *outputFlag) String() string { return o.format }
func (o *outputFlag) Type() string   { return "format" }

func (o *outputFlag) Set(format string) error {
	if !slices.Contains(o.formats, format) {
		return fmt.Errorf("must be one of %s", strings.Join(o.formats, ", "))
	}
	o.format = format
	return nil
}

// isStructured reports whether the format is JSON or YAML, which write prints.
func (o *outputFlag) isStructured() bool { return o.format == formatJSON || o.format == formatYAML }

// write prints value as JSON or YAML, by its json tags.
func (o *outputFlag) write(w io.Writer, value any) error {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	text := buffer.Bytes()
	if o.format == formatYAML {
		var err error
		if text, err = yamlnode.Marshal(yamlnode.FromJSON(bytes.TrimSpace(text))); err != nil {
			return err
		}
		_, err = w.Write(text)
		return err
	}
	_, err := io.WriteString(w, textutil.EscapeBlock(string(text)))
	return err
}

// table aligns columns as kubectl does.
type table struct{ writer *tabwriter.Writer }

func newTable(w io.Writer, header ...string) table {
	t := table{writer: tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)}
	if len(header) > 0 {
		t.addRow(header...)
	}
	return t
}

// addRow escapes cells, so they may contain untrusted text.
func (t table) addRow(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = textutil.EscapeLine(cell)
	}
	fmt.Fprintln(t.writer, strings.TrimRight(strings.Join(escaped, "\t"), "\t"))
}

func (t table) flush() error { return t.writer.Flush() }

type color string

const (
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

// colorize adds color codes to text if w is a terminal and NO_COLOR is not set.
func colorize(w io.Writer, c color, text string) string {
	if !supportsEscapeCodes(w) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func supportsEscapeCodes(w io.Writer) bool { return isTerminal(w) && os.Getenv("TERM") != "dumb" }

func (a *app) printWarning(format string, args ...any) {
	fmt.Fprintln(a.ErrOut, colorize(a.ErrOut, yellow, "warning:"), textutil.EscapeLine(fmt.Sprintf(format, args...)))
}

func (a *app) formatSeverity(warning bool) string {
	if warning {
		return colorize(a.Out, yellow, "warning:")
	}
	return colorize(a.Out, red, "error:")
}

// formatCount returns count followed by noun, in the plural unless count is 1.
func formatCount(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// formatCell returns "-" for empty text, which would shift the columns for awk and cut.
func formatCell(text string) string { return cmp.Or(text, "-") }
