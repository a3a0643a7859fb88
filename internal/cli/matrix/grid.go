package matrix

import "slices"

// Grid is the part of a Matrix for one namespace, since no grant crosses namespaces.
type Grid struct {
	Namespace string
	Subjects  []Subject
	Rows      []Row
}

// Row is one tool. Cells is keyed by the index in Grid.Subjects, and omits the cells that grant nothing.
type Row struct {
	Tool
	Cells map[int]Cell
}

// BuildGrids returns a grid for each namespace that has a subject.
func (m *Matrix) BuildGrids() (grids []*Grid) {
	byNamespace := map[string]*Grid{}
	columns := map[Subject]int{}
	rows := map[Tool]Row{}
	for _, subject := range m.Subjects {
		grid := byNamespace[subject.Namespace]
		if grid == nil {
			grid = &Grid{Namespace: subject.Namespace}
			byNamespace[subject.Namespace] = grid
			grids = append(grids, grid)
		}
		columns[subject] = len(grid.Subjects)
		grid.Subjects = append(grid.Subjects, subject)
	}
	for _, tool := range m.Tools {
		rows[tool] = Row{Tool: tool, Cells: map[int]Cell{}}
		if grid := byNamespace[tool.Namespace]; grid != nil {
			grid.Rows = append(grid.Rows, rows[tool])
		}
	}
	for _, grant := range m.Grants {
		cells := rows[grant.Tool].Cells
		column := columns[grant.Subject]
		cells[column] = append(cells[column], grant)
	}
	return grids
}

// Split divides g into grids of at most width subjects, each with only the tools that its subjects may use.
func (g *Grid) Split(width int) (parts []*Grid) {
	for subjects := range slices.Chunk(g.Subjects, width) {
		parts = append(parts, &Grid{Namespace: g.Namespace, Subjects: subjects})
	}
	for _, row := range g.Rows {
		for column, cell := range row.Cells {
			part := parts[column/width]
			if len(part.Rows) == 0 || part.Rows[len(part.Rows)-1].Tool != row.Tool {
				part.Rows = append(part.Rows, Row{Tool: row.Tool, Cells: map[int]Cell{}})
			}
			part.Rows[len(part.Rows)-1].Cells[column%width] = cell
		}
	}
	return parts
}
