package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

const (
	mb        = 1e6
	unlimited = 1e12
)

func shortLink() *path {
	return &path{roundTrip: ms / 10, sync: 3 * ms / 10, linkRate: 150 * mb, service: 400 * mb}
}

func TestAShortLinkHasTwoBatchesUncommitted(t *testing.T) {
	flooder := &sender{size: 1024}
	p := shortLink().run(400*ms, flooder)
	assert.Equal(t, 2, p.mostUncommitted)
	assert.InEpsilon(t, p.linkRate, flooder.rate, 0.05)
}

func TestASmallBatchFollowsAnUncommittedOneOnlyWhereTheLinkTakesTheTime(t *testing.T) {
	diskBound := shortLink().run(100*ms, &sender{size: 64, everyStep: true})
	assert.Equal(t, 1, diskBound.mostUncommitted)
	linkBound := (&path{roundTrip: ms, sync: ms / 10, linkRate: unlimited, service: unlimited}).run(100*ms, &sender{size: 64, everyStep: true})
	assert.Equal(t, 2, linkBound.mostUncommitted)
}

func TestALongLinkIsFilledAndItsQueueStaysNearARoundTrip(t *testing.T) {
	for _, p := range []*path{
		{roundTrip: 5 * ms, linkRate: 300 * mb},
		{roundTrip: 30 * ms, linkRate: 200 * mb},
		{roundTrip: 30 * ms, linkRate: 30 * mb},
		{roundTrip: 150 * ms, linkRate: 20 * mb},
	} {
		p.sync, p.service = ms, unlimited
		flooder := &sender{size: 1024}
		p.run(40*p.roundTrip, flooder)
		assert.InEpsilon(t, p.linkRate, flooder.rate, 0.1, p.roundTrip)
		assert.Less(t, p.longestQueue, max(p.roundTrip, minHorizon)*5/2, p.roundTrip)
	}
}

func TestASlowLinkOrServiceGetsNoMoreThanTheLeast(t *testing.T) {
	slowLink := (&path{roundTrip: 30 * ms, linkRate: 2 * mb, service: unlimited}).run(4*time.Second, &sender{size: 1024})
	assert.Less(t, slowLink.longestQueue.Seconds()*slowLink.linkRate, minPipelineBytes*1.1)
	slowService := (&path{roundTrip: 30 * ms, linkRate: unlimited, service: 2 * mb}).run(4*time.Second, &sender{size: 1024})
	assert.Less(t, slowService.mostUnapplied, minPipelineBytes*31/10)
}

func TestTheBytesInFlightStayWellWithinTheLagAtWhichAMemberStops(t *testing.T) {
	for maxLag, limit := range map[int64]int{1 << 20: minPipelineBytes, 16 << 20: 2 << 20, 4 << 30: maxPipelineBytes} {
		p := newPipeline(maxLag)
		p.applied(1 << 30)
		p.observe(time.Second, 100*ms)
		batches := 0
		for ; p.room(bulkLane, backlog{batches, batches, batches}, false) > 0; batches++ {
			p.add(laneBytes{bulkLane: 128 << 10})
		}
		assert.InDelta(t, limit, batches*128<<10, batchBytes/2)
	}
}

func TestSmallBatchesSpreadOverALongRoundTrip(t *testing.T) {
	lone := &sender{size: 64, lone: true}
	p := (&path{roundTrip: 30 * ms, linkRate: unlimited, service: unlimited}).run(time.Second, &sender{size: 64, everyStep: true}, lone)
	assert.LessOrEqual(t, lone.median(), p.roundTrip+2*batchSpacing)
}

func TestNoLinkLetsMoreBeUnconfirmedThanAReportHolds(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	batches := 0
	for now := time.Second; ; now += time.Second {
		s.pipeline.observe(now, time.Second)
		s.offer(from, messagesOf(1), 0)
		if s.next(0) == nil {
			break
		}
		batches++
		s.applied(control.Progress{Term: s.term, NextBatch: s.nextNumber, Applied: s.progress.Applied + 1})
	}
	assert.Equal(t, maxUnconfirmed, batches)
	assert.Less(t, batches, confirm.MaxDigests/2)
}

func TestLargeMessagesOnALongLinkDoNotLeaveEveryBufferLarge(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	var large run.Queue
	large.Append(2 << 20)
	frame := large.Take(1)
	s.pipeline.observe(0, 100*ms)
	for before := range 20 {
		for i := range 21 {
			if i == before {
				s.offer(from, frame, 0)
			}
			s.tick = true
			require.NotNil(t, s.next(0))
		}
		passAll(s)
	}
	kept := 0
	for _, p := range s.spare {
		kept += p.buffer
	}
	assert.Equal(t, kept, s.buffers)
	assert.LessOrEqual(t, kept, spareBytes)
}
