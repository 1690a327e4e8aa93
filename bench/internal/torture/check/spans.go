package check

import (
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
)

// spans is a set of times. Those of a method's receiver must not overlap; those of an argument may.
type spans []history.Span

func length(s history.Span) time.Duration { return time.Duration(s.To - s.From) }

func (s spans) without(gaps spans) spans {
	for _, gap := range gaps {
		var left spans
		for _, span := range s {
			if span.From < gap.From {
				left = append(left, history.Span{From: span.From, To: min(span.To, gap.From)})
			}
			if span.To > gap.To {
				left = append(left, history.Span{From: max(span.From, gap.To), To: span.To})
			}
		}
		s = left
	}
	return s
}

func (s spans) within(others spans) spans { return s.without(s.without(others)) }

func (s spans) total() (sum time.Duration) {
	for _, span := range s {
		sum += length(span)
	}
	return sum
}
