package report

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"slices"
)

//go:embed report.html
var pageTemplate string

// figure has a chart as data URLs, drawn for a wide screen and for a phone. As an image, an SVG can run no
// script, whatever text is in it.
type figure struct {
	Title  string
	Wide   template.URL
	Narrow template.Srcset
}

// pageRow is a row of the table, under a name that tells it from the others.
type pageRow struct {
	Name  string
	Cells []namedValue
}

// WriteHTML writes the headline figures, the table and every plot as one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("report").Parse(pageTemplate)
	if err != nil {
		return err
	}
	var figures []figure
	for _, c := range append(r.throughputCharts(), r.percentileCharts()...) {
		if len(c.lines) == 0 {
			continue
		}
		var wide, narrow bytes.Buffer
		if err := c.writeSVG(&wide); err != nil {
			return err
		}
		c.narrow = true
		if err := c.writeSVG(&narrow); err != nil {
			return err
		}
		figures = append(figures, figure{c.title, template.URL(dataURL(&wide)), template.Srcset(dataURL(&narrow))})
	}
	subject, headlines := r.headlines()
	t := r.table(figureColumns())
	return page.Execute(w, map[string]any{
		"Report": r, "Subject": subject, "Headlines": headlines, "Titles": t.Titles, "Rows": r.pageRows(t), "Legend": legend, "Figures": figures,
		"HasFloorSystem": slices.ContainsFunc(r.Rows, func(row Row) bool { return row.System == FloorSystem }),
	})
}

func dataURL(svg *bytes.Buffer) string {
	return "data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg.Bytes())
}

// pageRows names each row by its load, and by how else it differs from the first.
func (r *Report) pageRows(t table) (rows []pageRow) {
	for i, row := range r.Rows {
		base := r.Rows[0].Setup
		base.InFlight, base.Rate = 0, 0
		if r.compares() {
			base.System, base.Layout = "", ""
		}
		named := pageRow{Name: differences(row.Setup, base)}
		for j, cell := range t.Cells[i] {
			named.Cells = append(named.Cells, namedValue{t.Titles[j], cell})
		}
		rows = append(rows, named)
	}
	return rows
}
