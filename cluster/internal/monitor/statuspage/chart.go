package statuspage

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// A chart's drawing is stretched to its box, so its labels are HTML, and keep their size at any width.
const chartWidth, chartHeight = 600, 100

type chart struct {
	Title string
	Lines []line
	// Top and Middle label the axis, which starts at 0. Since and Halfway do the same for time.
	Top, Middle, Since, Halfway string
	// Empty stands in for the drawing if there is nothing to draw.
	Empty string
}

type line struct {
	// Name is empty for a chart's only line. Latest is empty if the last sample has no value.
	Name, Class, Latest, Path string
}

type series struct {
	name, class string
	value       func(sample) float64
}

// plot is a stretch of history that ends with its last sample.
type plot struct {
	samples []sample
	window  time.Duration
}

func newPlot(samples []sample) plot {
	p := plot{samples: samples, window: longestWindow}
	for _, window := range []time.Duration{4 * time.Minute, 2 * time.Minute, time.Minute} {
		if len(samples) == 0 || p.age(samples[0]) <= window {
			p.window = window
		}
	}
	return p
}

func (p plot) age(s sample) time.Duration { return p.samples[len(p.samples)-1].at.Sub(s.at) }

func (p plot) charts() []chart {
	const catchingUp = "The node has yet to catch up."
	only := func(value func(sample) float64) series { return series{class: "first", value: value} }
	return []chart{
		p.chart("Messages applied each second", catchingUp, amount, 10, only(func(s sample) float64 { return s.rate })),
		p.times("Commit time", "Only the leader times commits.", func(s sample) spread { return s.commit }),
		p.chart("Lag behind the cluster", catchingUp, seconds, 1, only(func(s sample) float64 { return s.lag })),
		p.times("Log write and fsync", "Nothing has been written.", func(s sample) spread { return s.fsync }),
		p.times("Hooks of one entry", "No new entry has been applied.", func(s sample) spread { return s.hook }),
		p.chart("Sessions", catchingUp, amount, 2, only(func(s sample) float64 { return s.sessions })),
	}
}

func (p plot) times(title, empty string, of func(sample) spread) chart {
	return p.chart(title, empty, seconds, 10e-6,
		series{"p99", "second", func(s sample) float64 { return of(s).p99 }},
		series{"median", "first", func(s sample) float64 { return of(s).median }})
}

// chart has an axis that reaches leastTop, so that noise does not look like trouble.
func (p plot) chart(title, empty string, format func(float64) string, leastTop float64, all ...series) chart {
	c, top := chart{Title: title, Empty: empty}, leastTop
	if len(p.samples) == 0 {
		c.Empty = "There is no sample yet."
	}
	for _, s := range p.samples {
		for _, one := range all {
			if value := one.value(s); !math.IsNaN(value) {
				c.Empty, top = "", max(top, value)
			}
		}
	}
	if c.Empty != "" {
		return c
	}
	top = roundUp(top)
	c.Top, c.Middle, c.Since, c.Halfway = format(top), format(top/2), seconds(p.window.Seconds()), seconds(p.window.Seconds()/2)
	for _, one := range all {
		l := line{Name: one.name, Class: one.class, Path: p.path(one.value, top)}
		if latest := one.value(p.samples[len(p.samples)-1]); !math.IsNaN(latest) {
			l.Latest = format(latest)
		}
		c.Lines = append(c.Lines, l)
	}
	return c
}

// path breaks where there is no value. Each piece starts with a dot, so that a lone sample shows.
func (p plot) path(value func(sample) float64, top float64) string {
	var path strings.Builder
	drawing := false
	for _, s := range p.samples {
		x, y := chartWidth*(1-float64(p.age(s))/float64(p.window)), chartHeight*(1-value(s)/top)
		if drawing && !math.IsNaN(y) {
			fmt.Fprintf(&path, "L%.1f %.1f", x, y)
		} else if !math.IsNaN(y) {
			fmt.Fprintf(&path, "M%.1f %.1fh0", x, y)
		}
		drawing = !math.IsNaN(y)
	}
	return path.String()
}

// roundUp returns a number that is round, and whose half is.
func roundUp(value float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(value)))
	for _, step := range []float64{1, 2, 4, 6, 8} {
		if value <= step*unit*(1+1e-9) {
			return step * unit
		}
	}
	return 10 * unit
}
