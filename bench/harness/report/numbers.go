package report

import (
	"strconv"

	"github.com/dustin/go-humanize"
)

func grouped(value float64) string { return humanize.Comma(int64(value + 0.5)) }

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(float64(n)) + " " + noun
}

// scaled writes value in the largest of the units, each a thousand of the one before, that it reaches.
func scaled(value float64, units ...string) string {
	for len(units) > 1 && value >= 1000 {
		value, units = value/1000, units[1:]
	}
	return strconv.FormatFloat(value, 'g', 4, 64) + units[0]
}
