package timeline

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func at(d time.Duration) int64 { return noon.Add(d).UnixNano() }

func words(t *Timeline) (lines []string) {
	for _, row := range t.Rows() {
		lines = append(lines, strings.TrimSpace(row.Time.Format(time.TimeOnly)+" "+row.Text+" "+row.Details))
	}
	return lines
}

func all(t *Timeline) []Event {
	events, _ := t.Since(0)
	return events
}

// applyFlood is an election, and then 10,000 sessions that expire within ten seconds. An image may cover the first few.
func applyFlood(t *Timeline, from int) {
	j := NewJournal(t)
	j.Batch(at(0), &batch.Batch{Term: 2, Leadership: &batch.NewLeadershipTerm{Leader: 3}})
	for i := from; i < 10_000; i++ {
		j.Session(SessionExpired, at(time.Second+time.Duration(i)*time.Millisecond), fmt.Sprint("s", i))
	}
}

func TestAFloodIsOneRowHoweverOftenItIsReplayed(t *testing.T) {
	var timeline Timeline
	applyFlood(&timeline, 0)
	want := []string{"12:00:01 10,000 sessions expired, until 12:00:10 s0; s1; s2; and others", "12:00:00 Member 3 was elected leader, for term 2"}
	assert.Equal(t, want, words(&timeline))
	_, version := timeline.Since(0)
	applyFlood(&timeline, 0)
	applyFlood(&timeline, 4321)
	news, _ := timeline.Since(version)
	assert.Empty(t, news)
}

func TestEachKindHasItsOwnBound(t *testing.T) {
	var timeline Timeline
	j := NewJournal(&timeline)
	j.Session(SessionTakenOver, at(0), strings.Repeat("é", maxTextBytes))
	for i := range 1000 {
		j.Session(SessionExpired, at(time.Duration(i)*time.Minute), "x")
	}
	timeline.Add(Event{Key: Key{Kind: "of a later build"}})
	events := all(&timeline)
	require.Len(t, events, 1+KeptOfEachKind)
	assert.Equal(t, SessionTakenOver, events[0].Kind)
	assert.LessOrEqual(t, len(events[0].Details), maxTextBytes)
	assert.Equal(t, noon.Add(999*time.Minute), events[KeptOfEachKind].Time)
	assert.Less(t, len(kinds)*KeptOfEachKind*(2*maxTextBytes+256), MaxBytes)
}

func TestTimelinesAgreeInWhateverOrderTheyAreMerged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var events []Event
	for id := range uint64(3 * KeptOfEachKind) {
		for range 3 { // three members see each change
			late := time.Duration(random.IntN(1000)) * time.Millisecond
			events = append(events, Event{Key: Key{Kind: MembersChanged, ID: id}, Time: noon.Add(time.Duration(id)*time.Minute + late)})
		}
	}
	var first Timeline
	first.Add(events...)
	for range 20 {
		var other Timeline
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		other.Add(events...)
		require.Equal(t, all(&first), all(&other))
	}
}

func TestWhatSeveralSawOfOneMemberIsOneRow(t *testing.T) {
	var timeline Timeline
	saw := func(witness lockstep.MemberID, kind Kind, after time.Duration) {
		timeline.Add(Event{Key: Key{Kind: kind, Member: 3, Witness: witness, ID: uint64(after)}, Time: noon.Add(after)})
	}
	saw(2, Lost, 0)
	saw(1, Lost, time.Second)
	saw(1, Found, 3*time.Second)
	saw(1, Lost, 4*time.Second)
	assert.Equal(t, []string{
		"12:00:04 Member 3 stopped answering member 1", "12:00:03 Member 3 answers member 1 again", "12:00:00 Member 3 stopped answering members 1 and 2",
	}, words(&timeline))
}

func TestAWrongClockIsCorrectedOnceClusterTimeIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Recorder
		var peer Timeline
		r.Record(Event{Key: Key{Kind: Started}, Time: time.Now(), Text: "started"})
		peer.Add(all(&r.Timeline)...)
		time.Sleep(time.Second)
		r.SetClusterTime(noon)
		time.Sleep(time.Second)
		r.Record(Event{Key: Key{Kind: Stopped}, Time: time.Now(), Text: "stopped"})
		peer.Add(all(&r.Timeline)...)
		assert.Equal(t, []string{"12:00:01 stopped", "11:59:59 started"}, words(&peer))
	})
}

func TestAVersionIsActivatedOnlyOnce(t *testing.T) {
	var timeline Timeline
	journal := NewJournal(&timeline)
	for i, version := range []uint32{2, 2, 3} {
		journal.Batch(int64(i+1)*int64(time.Hour), &batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionActivate, AppVersion: version}})
	}
	assert.Equal(t, []Row{
		{Time: time.Unix(3*3600, 0).UTC(), Text: "Application version 3 was activated"},
		{Time: time.Unix(3600, 0).UTC(), Text: "Application version 2 was activated"},
	}, timeline.Rows())
}
