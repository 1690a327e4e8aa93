package report

import (
	"errors"
	"image/color"
	"io"
	"math"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Sizes are in points.
const (
	chartWidth  = 720
	chartHeight = 360
	chartMargin = 10
	legendRow   = 17
	// A narrow chart fits a phone without being scaled down. Its title is wrapped at narrowTitle characters.
	narrowWidth  = 268
	narrowHeight = 290
	narrowTitle  = 42
	wideTitle    = 90
)

var errNothingToPlot = errors.New("there is nothing to plot")

// chart has lines on two logarithmic axes, and a legend to their right, or below them if it is narrow.
type chart struct {
	title, xLabel, yLabel string
	xTicks                func(narrow bool) []plot.Tick
	lines                 []line
	narrow                bool
}

type line struct {
	name   string
	points plotter.XYs
	// hue picks the colour and the mark.
	hue                  int
	dashed, marked, bold bool
}

// The palette has this many colours, and black is one.
const (
	hues  = 8
	black = 6
)

// The colours are those of Okabe and Ito, which stay distinct under colour blindness, without the yellow.
func hueColor(hue int) color.Color {
	palette := [hues]uint32{0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x000000, 0x999999}
	rgb := palette[hue%len(palette)]
	return color.RGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: 0xff}
}

func hueMark(hue int) draw.GlyphDrawer {
	marks := [...]draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}}
	return marks[hue%len(marks)]
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func (c chart) writeSVG(w io.Writer) error {
	if len(c.lines) == 0 {
		return errNothingToPlot
	}
	p, key := c.frame(), plot.NewLegend()
	key.TextStyle.Font, key.Top, key.Left, key.Padding, key.ThumbnailWidth = sans(10), true, true, 5, 26
	for _, l := range c.lines {
		path, marks, err := plotter.NewLinePoints(l.points)
		if err != nil {
			return err
		}
		path.Color, path.Width = hueColor(l.hue), 1.6
		marks.Color, marks.Shape, marks.Radius = hueColor(l.hue), hueMark(l.hue), 3.2
		if l.dashed {
			path.Dashes = []vg.Length{4, 3}
		}
		// Each further use of a colour adds a dot to the pattern.
		for range l.hue / hues {
			path.Dashes = append(path.Dashes, 1.5, 2)
		}
		if l.bold {
			path.Width = 3
		}
		var parts []plot.Thumbnailer
		if len(l.points) > 1 {
			p.Add(path)
			parts = append(parts, path)
		}
		if l.marked {
			p.Add(marks)
			parts = append(parts, marks)
		}
		key.Add(l.name, parts...)
	}
	p.Y.Min, p.Y.Max = roundOut(p.Y.Min, p.Y.Max)
	if c.xTicks == nil {
		p.X.Min, p.X.Max = roundOut(p.X.Min, p.X.Max)
	}

	keyHeight := vg.Length(legendRow * len(c.lines))
	canvas := vgsvg.New(chartWidth, max(chartHeight, keyHeight+3*legendRow))
	if c.narrow {
		canvas = vgsvg.New(narrowWidth, narrowHeight+keyHeight)
	}
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	if c.narrow {
		p.Draw(draw.Crop(whole, 0, -2, keyHeight+chartMargin, -2))
		key.Draw(draw.Crop(whole, chartMargin, 0, 0, -narrowHeight))
	} else {
		inside := draw.Crop(whole, chartMargin, -chartMargin, chartMargin, -chartMargin)
		keyWidth := min(key.Rectangle(inside).Size().X+chartMargin, chartWidth/2)
		p.Draw(draw.Crop(inside, 0, -keyWidth-chartMargin, 0, 0))
		key.Draw(draw.Crop(inside, inside.Size().X-keyWidth, 0, 0, -3*chartMargin))
	}
	_, err := canvas.WriteTo(w)
	return err
}

func (c chart) frame() *plot.Plot {
	p := plot.New()
	titleWidth, xSpan := wideTitle, 1e4
	if c.narrow {
		titleWidth, xSpan = narrowTitle, 1e2
	}
	p.Title.Text, p.Title.TextStyle.Font, p.Title.Padding = wrap(c.title, titleWidth), sans(11), chartMargin
	p.X.Label.Text, p.Y.Label.Text = c.xLabel, c.yLabel
	p.X.Tick.Marker, p.Y.Tick.Marker = roundTicks(xSpan, "", "k", "M", "G"), roundTicks(1e4, " µs", " ms", " s")
	if c.xTicks != nil {
		p.X.Tick.Marker = plot.ConstantTicks(c.xTicks(c.narrow))
	}
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Scale, axis.Label.TextStyle.Font, axis.Tick.Label.Font, axis.Label.Padding = plot.LogScale{}, sans(11), sans(10), 6
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 0xd0}, color.Gray{Y: 0xd0}
	grid.Horizontal.Width, grid.Vertical.Width = 0.5, 0.5
	p.Add(grid)
	return p
}

// wrap breaks text after its commas and colons, into lines of about width characters.
func wrap(text string, width int) string {
	lines := []string{""}
	for phrase := range strings.SplitSeq(strings.NewReplacer(", ", ", \n", ": ", ": \n").Replace(text), "\n") {
		if last := len(lines) - 1; lines[last] == "" || len(lines[last])+len(phrase) <= width {
			lines[last] += phrase
		} else {
			lines = append(lines, phrase)
		}
	}
	return strings.Join(lines, "\n")
}

// roundValues are 1, 2 and 5 times each power of ten that an axis can need.
func roundValues() (values []float64) {
	for exponent := -1; exponent <= 12; exponent++ {
		power := math.Pow10(exponent)
		values = append(values, power, 2*power, 5*power)
	}
	return values
}

// roundOut widens a range to the round values beyond it.
func roundOut(low, high float64) (below, above float64) {
	for _, value := range roundValues() {
		if value < low {
			below = value
		}
		above = value
		if value > high {
			break
		}
	}
	return below, above
}

// roundTicks labels only the powers of ten if an axis spans more than a factor of span.
func roundTicks(span float64, units ...string) plot.TickerFunc {
	return func(low, high float64) (ticks []plot.Tick) {
		for i, value := range roundValues() {
			if value < low || value > high {
				continue
			}
			tick := plot.Tick{Value: value}
			if i%3 == 0 || high/low <= span {
				tick.Label = scaled(value, units...)
			}
			ticks = append(ticks, tick)
		}
		return ticks
	}
}
