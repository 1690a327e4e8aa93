package report

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
)

//go:embed report.html
var pageTemplate string

type figure struct {
	Title string
	// Image is a data URL. As an image, an SVG can run no script, whatever text is in it.
	Image template.URL
}

// WriteHTML writes the table and every plot as one page that needs no other file.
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
		var svg bytes.Buffer
		if err := c.writeSVG(&svg); err != nil {
			return err
		}
		figures = append(figures, figure{c.title, template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg.Bytes()))})
	}
	return page.Execute(w, map[string]any{"Report": r, "Table": r.table(), "Legend": legend, "Figures": figures})
}
