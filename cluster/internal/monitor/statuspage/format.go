package statuspage

import (
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep"
)

// short has three digits at most, unless the whole part has more.
func short(value float64) string {
	scale := 1.0
	switch {
	case value < 10:
		scale = 100
	case value < 100:
		scale = 10
	}
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

func amount(value float64) string {
	switch {
	case value >= 999_500:
		return short(value/1e6) + "M"
	case value >= 999.5:
		return short(value/1e3) + "k"
	}
	return short(value)
}

func seconds(value float64) string {
	switch {
	case value == 0:
		return "0"
	case value < 999.5e-6:
		return short(value*1e6) + " µs"
	case value < 0.9995:
		return short(value*1e3) + " ms"
	case value < 60:
		return short(value) + " s"
	case value < 3600:
		return short(value/60) + " min"
	}
	return short(value/3600) + " h"
}

func lag(d time.Duration) string { return seconds(d.Round(time.Millisecond).Seconds()) }

func size(bytes int64) string {
	if bytes < 0 {
		return "unknown"
	}
	return humanize.IBytes(uint64(bytes))
}

func position(p lockstep.Position) string { return humanize.Comma(int64(p)) }

func clock(t time.Time) string { return t.UTC().Format(time.DateTime) }
