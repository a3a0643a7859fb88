package console

import (
	"context"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// MatrixFunc reads the current permission table. warning describes any objects that could not be read.
type MatrixFunc func(context.Context) (table *matrix.Matrix, warning string, err error)

type matrixView struct {
	Grids   []gridView `json:"grids"`
	Warning string     `json:"warning"`
	// NoPolicy is true if Config.Matrix is nil.
	NoPolicy bool `json:"noPolicy"`
}

type gridView struct {
	Namespace string       `json:"namespace"`
	Columns   []columnView `json:"columns"`
	Rows      []rowView    `json:"rows"`
}

type columnView struct {
	Agent string `json:"agent"`
	Role  string `json:"role"`
}

type rowView struct {
	Server string `json:"server"`
	Tool   string `json:"tool"`
	// Cells is keyed by column index, and omits the cells that grant nothing.
	Cells map[int]cellView `json:"cells"`
}

type cellView struct {
	Summaries []summaryView `json:"summaries"`
	Grants    []grantView   `json:"grants"`
}

type summaryView struct {
	Action v1alpha1.Action `json:"action"`
	Text   string          `json:"text"`
}

type grantView struct {
	Action v1alpha1.Action `json:"action"`
	Fields []field         `json:"fields"`
}

func (c *Console) getMatrix(r *http.Request) (any, error) {
	if c.config.Matrix == nil {
		return matrixView{NoPolicy: true}, nil
	}
	m, warning, err := c.config.Matrix(r.Context())
	if err != nil {
		return nil, err
	}
	view := matrixView{Warning: textutil.EscapeBlock(strings.TrimSpace(warning))}
	for _, g := range m.BuildGrids() {
		view.Grids = append(view.Grids, newGridView(g))
	}
	return view, nil
}

func newGridView(g *matrix.Grid) gridView {
	view := gridView{Namespace: textutil.EscapeLine(g.Namespace)}
	for _, subject := range g.Subjects {
		view.Columns = append(view.Columns, columnView{
			Agent: textutil.EscapeLine(subject.ServiceAccount),
			Role:  textutil.EscapeLine(subject.Role),
		})
	}
	for _, tool := range g.Rows {
		row := rowView{
			Server: textutil.EscapeLine(tool.Server), Tool: textutil.EscapeLine(tool.Name), Cells: map[int]cellView{},
		}
		for i, grants := range tool.Cells {
			row.Cells[i] = newCellView(grants)
		}
		view.Rows = append(view.Rows, row)
	}
	return view
}

func newCellView(cell matrix.Cell) (view cellView) {
	for _, summary := range cell.ListSummaries() {
		view.Summaries = append(view.Summaries, summaryView(summary))
	}
	for i := range cell {
		view.Grants = append(view.Grants, grantView{Action: cell[i].Action, Fields: listGrantFields(&cell[i])})
	}
	return view
}

func listGrantFields(grant *matrix.Grant) []field {
	fields := []field{
		{"Action", string(grant.Action)},
		{"Permission", grant.Permission},
		{"Confirmation", string(grant.Confirm)},
		{"Credential", string(grant.Credential)},
		{"User", grant.Subject.User},
	}
	if grant.Audit {
		fields = append(fields, field{"Mode", "Audit: of the conditions, only bound arguments may be enforced"})
	}
	for _, condition := range grant.Conditions {
		fields = append(fields, field{"Condition", condition})
	}
	for _, guardrail := range grant.Guardrails {
		fields = append(fields, field{"Guardrail", guardrail.String()})
	}
	for _, limit := range grant.Limits {
		fields = append(fields, field{"Limit", limit})
	}
	return escapeFieldList(fields)
}
