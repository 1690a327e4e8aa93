package report_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"html"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
)

// trial has latencies of 1 to 1,000 times a unit, in microseconds.
func trial(t *testing.T, perSecond float64, unit int64) report.Trial {
	latency := hdrhistogram.New(1, 1e10, 3)
	for i := range int64(1_000) {
		require.NoError(t, latency.RecordValue((i+1)*unit*1_000))
	}
	return report.Trial{MessagesPerSecond: perSecond, Latency: latency}
}

func setup(inFlight, rate int) report.Setup {
	return report.Setup{System: report.Lockstep, Layout: "processes", Workload: "echo", Nodes: 3, Sessions: 1, PayloadBytes: 64, InFlight: inFlight, Rate: rate}
}

func TestARowHasMediansAndSpread(t *testing.T) {
	var r, later report.Report
	r.Add(setup(1, 0), trial(t, 900, 9))
	r.Add(setup(0, 100), trial(t, 100, 1))
	later.Add(setup(1, 0), trial(t, 100, 1))
	later.Add(setup(1, 0), trial(t, 200, 2))
	r.Merge(&later)

	require.Len(t, r.Rows, 2)
	row := r.Rows[0]
	require.InEpsilonSlice(t, []float64{200, 1_000, 1_980, 1_998, 9_000}, []float64{row.MessagesPerSecond, row.P50, row.P99, row.P999, row.Max}, 0.002)
	require.Equal(t, [2]float64{100, 900}, row.Spread.MessagesPerSecond)
	require.EqualValues(t, 3_000, row.Messages)

	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	require.Regexp(t, `1 in flight +200 +±200% +1,00\d`, table.String())
}

func TestARowHasInFlightOrRateInJSON(t *testing.T) {
	var r report.Report
	r.Add(setup(1, 0), trial(t, 1, 1))
	r.Add(setup(0, 100), trial(t, 1, 1))
	encoded, err := json.Marshal(r.Rows)
	require.NoError(t, err)
	var rows []map[string]any
	require.NoError(t, json.Unmarshal(encoded, &rows))
	for i, load := range []string{"in_flight", "rate"} {
		for _, key := range []string{"system", "layout", "payload_bytes", load, "messages_per_second", "p50_us", "p99_us", "p999_us"} {
			require.Contains(t, rows[i], key)
		}
		require.NotContains(t, rows[1-i], load)
	}
}

func svgText(t *testing.T, svg string) string {
	var text strings.Builder
	for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
		token, err := decoder.Token()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return text.String()
		}
		if data, ok := token.(xml.CharData); ok {
			text.Write(data)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const name = `<script>a&b</script>"`
	r := report.Report{Notes: []string{name}}
	for _, inFlight := range []int{1, 16} {
		s := setup(inFlight, 0)
		s.Workload = name
		r.Add(s, trial(t, float64(1_000*inFlight), 1))
	}
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	require.NotContains(t, page.String(), "<script")
	require.NotContains(t, page.String(), "http", "the page needs no other file")

	images := regexp.MustCompile(`src="data:image/svg\+xml;base64,([^"]*)"`).FindAllStringSubmatch(html.UnescapeString(page.String()), -1)
	require.Len(t, images, 2)
	for _, image := range images {
		svg, err := base64.StdEncoding.DecodeString(image[1])
		require.NoError(t, err)
		require.Contains(t, svgText(t, string(svg)), name)
	}
}

func TestPlotsNameWhatDiffers(t *testing.T) {
	var r report.Report
	for _, system := range []string{report.Lockstep, "other"} {
		for _, inFlight := range []int{1, 16} {
			s := setup(inFlight, 0)
			s.System = system
			r.Add(s, trial(t, float64(1_000*inFlight), 1))
		}
	}
	var svg strings.Builder
	require.NoError(t, r.WritePercentileSVG(&svg))
	require.Regexp(t, `(?s)1 session, 1 in flight.*99\.9%.*lockstep\s+other`, svgText(t, svg.String()))
}

func TestThePageOpensWithItsHeadlines(t *testing.T) {
	r := report.Report{Date: time.Date(2030, 5, 6, 7, 8, 0, 0, time.UTC), Commit: "abc1234", Floor: new(machine.Floor)}
	for i, system := range []string{report.Lockstep, report.FloorSystem} {
		for j, s := range []report.Setup{setup(1, 0), setup(256, 0), setup(16, 0), setup(0, 100_000), setup(0, 500_000)} {
			s.System = system
			r.Add(s, trial(t, []float64{9e6, 5e3, 4e3, 1e5, 5e5}[j]*float64(i+1), int64(j+1)))
		}
	}
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	opening, _, _ := strings.Cut(page.String(), "<table>")
	require.Regexp(t, `(?s)6 May 2030.*abc1234.*Peak.*>5,000<.*floor.*>10,000<.*one in flight.*>50\d µs<.*at 100,000 a second.*>3\.96\d* ms<`+
		`.*no cluster in the way.*write, sync and ack`, opening)
	require.Contains(t, page.String(), ">floor, processes, 256 in flight</th>")
}

func TestVariationsAreDrawnFewAtATimeBesideTheirBaseline(t *testing.T) {
	var r report.Report
	r.Add(setup(1, 0), trial(t, 1, 1))
	r.Add(setup(16, 0), trial(t, 1, 1))
	for sessions := 2; sessions <= 11; sessions++ {
		s := setup(16, 0)
		s.Sessions = sessions
		r.Add(s, trial(t, 1, 1))
	}
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	for _, attribute := range []string{"src", "srcset"} {
		images := regexp.MustCompile(attribute+`="data:image/svg\+xml;base64,([^"]*)"`).FindAllStringSubmatch(html.UnescapeString(page.String()), -1)
		require.Len(t, images, 4)
		for i, want := range []string{`baseline\s+2 sessions(\s+\d sessions){4}\s*$`, `baseline\s+7 sessions(\s+\d+ sessions){4}\s*$`} {
			svg, err := base64.StdEncoding.DecodeString(images[2+i][1])
			require.NoError(t, err)
			require.Regexp(t, want, svgText(t, string(svg)))
		}
	}
}

func TestLogarithmicAxesSurviveZeroAndOnePoint(t *testing.T) {
	var r report.Report
	require.Error(t, r.WriteThroughputSVG(io.Discard))
	require.NoError(t, r.WriteHTML(io.Discard))
	r.Add(setup(1, 0), trial(t, 0, 0))
	for _, write := range []func(io.Writer) error{r.WriteThroughputSVG, r.WritePercentileSVG} {
		var svg strings.Builder
		require.NoError(t, write(&svg))
		require.NotContains(t, svg.String(), "NaN")
	}
}
