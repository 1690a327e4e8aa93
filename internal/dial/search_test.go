package dial

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type quietSource struct{}

func (quietSource) Refresh()   {}
func (quietSource) Err() error { return nil }

func refused(code schema.Refusal) error { return &Refusal{Refused: wire.Refused{Code: code}} }

// script has each node's answers in order. A node repeats its last.
type script map[string][]error

// search has the seeds a, b and c, and appends each address that it tries to tried.
func (s script) search(tried, log *strings.Builder) Search {
	return Search{
		Goal: "node", Timeout: time.Minute, Source: quietSource{}, Logger: slog.New(slog.NewTextHandler(log, nil)),
		Addresses: func(context.Context) []string { return []string{"a", "", "b", "a", "c"} },
		Try: func(_ context.Context, address string) error {
			tried.WriteString(address)
			answers := s[address]
			if len(answers) == 0 {
				return io.EOF
			} else if len(answers) > 1 {
				s[address] = answers[1:]
			}
			return answers[0]
		},
	}
}

func TestWhichFailuresEndASearch(t *testing.T) {
	forbidden, unknown, busy := refused(schema.RefusalForbidden), refused(schema.RefusalUnauthenticated), refused(schema.RefusalBusy)
	noSession, leftOver := refused(schema.RefusalUnknownSession), refused(schema.RefusalEarlierIncarnation)
	to := func(leader string) error { return &Redirect{To: leader} }
	for name, c := range map[string]struct {
		nodes            script
		forLeader, found bool
		tried            string
		want             error
		warnings         int
	}{
		"nodes that are down are tried again":       {nodes: script{"b": {io.EOF, nil}}, tried: "abcab"},
		"a forbidden request ends it":               {nodes: script{"b": {forbidden}}, found: true, tried: "ab", want: forbidden},
		"Stop ends it":                              {nodes: script{"a": {Stop(io.EOF)}}, tried: "a", want: io.EOF},
		"the leader's verdict ends it":              {nodes: script{"a": {noSession}}, forLeader: true, tried: "a", want: noSession},
		"one replica's verdict does not":            {nodes: script{"a": {noSession}, "b": {nil}}, tried: "ab"},
		"nor does a node from before a restore":     {nodes: script{"a": {leftOver}, "b": {nil}}, forLeader: true, tried: "ab"},
		"a first mismatch ends it after a round":    {nodes: script{"a": {unknown}}, tried: "abc", want: unknown},
		"or after two, if it is for the leader":     {nodes: script{"a": {unknown}}, forLeader: true, tried: "abcabc", want: unknown},
		"so one that passes by itself does not":     {nodes: script{"a": {unknown, nil}}, forLeader: true, tried: "abca"},
		"but not if another node admits the client": {nodes: script{"a": {unknown}, "b": {to(""), nil}}, forLeader: true, tried: "abcab"},
		"and at once if it is the leader's":         {nodes: script{"a": {to("d")}, "d": {unknown}}, forLeader: true, tried: "ad", want: unknown},
		"a later mismatch is logged once":           {nodes: script{"a": {unknown, unknown, nil}}, found: true, tried: "abcabca", warnings: 1},
		"nodes that name each other starve nobody":  {nodes: script{"a": {to("b")}, "b": {to("a")}, "c": {nil}}, forLeader: true, tried: "abac"},
		"a dead leader is tried once in a round":    {nodes: script{"a": {to("d")}, "b": {to("d")}, "c": {nil}}, forLeader: true, tried: "adbc"},
		"a busy leader is waited for, for a while":  {nodes: script{"a": {to("d")}, "d": {busy}, "b": {nil}}, forLeader: true, tried: "addddddddb"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tried, log strings.Builder
				search := c.nodes.search(&tried, &log)
				search.ForLeader, search.Found = c.forLeader, func() bool { return c.found }
				assert.Equal(t, c.want, search.Run(t.Context()))
				assert.Equal(t, c.tried, tried.String())
				assert.Equal(t, c.warnings, strings.Count(log.String(), "level=WARN"))
			})
		})
	}
}

func TestASearchThatTimesOutOrIsCancelledSaysWhyAndMatchesNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tried, log strings.Builder
		search, start := script{"b": {refused(schema.RefusalBusy)}}.search(&tried, &log), time.Now()
		err := search.Run(t.Context())
		require.ErrorIs(t, err, ErrUnavailable)
		assert.NotErrorIs(t, err, ErrRefused)
		assert.ErrorContains(t, err, "found no node within 1m0s: EOF; refused")
		assert.InDelta(t, 60.5, time.Since(start).Seconds(), 0.5)
		assert.Less(t, strings.Count(tried.String(), "b"), 130, "the pause grows to half a second or more")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err = search.Run(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, ErrUnavailable)
	})
}

func TestEveryOneOfSeveralJoinedRefusalsCounts(t *testing.T) {
	assert.Equal(t, Mismatch, Classify(errors.Join(io.EOF, refused(schema.RefusalBusy), refused(schema.RefusalWrongCluster))))
}

func TestPausesAreJittered(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		pause := Jitter(time.Second)
		assert.InDelta(t, 0.75, pause.Seconds(), 0.25)
		seen[pause] = true
	}
	assert.Greater(t, len(seen), 50)
}
