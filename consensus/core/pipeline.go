package core

import "time"

// These bound the pipeline on a short link. A long one adds to the counts.
const (
	// batchBytes is the most room that a lane has in a batch. The message that uses it up is the lane's last.
	batchBytes = 640 << 10
	// baseUncommitted batches keep the disk and the network busy. With more, they only get smaller.
	baseUncommitted = 2
	// followBytes is the least for which a batch follows an uncommitted one, where the disks set the pace.
	followBytes = 128 << 10
	// baseUnapplied is how many batches the log may run ahead of the leader's service.
	baseUnapplied = 6
	// baseUnconfirmed is how far it may run ahead of the output that is released.
	baseUnconfirmed = 12
)

const (
	// A link holds one more batch for each batchSpacing of its round trip, up to maxLinkBatches.
	batchSpacing   = 2 * time.Millisecond
	maxLinkBatches = 50
	// MaxUnapplied is the most batches that are ever in flight.
	MaxUnapplied = baseUnapplied + 2*maxLinkBatches
	// maxUnconfirmed must stay below confirm.MaxDigests, so that a report and a record can cover them all.
	maxUnconfirmed = baseUnconfirmed + 4*maxLinkBatches

	// The bytes that may be uncommitted are those that the service applies in two round trips, or in minHorizon if
	// that is longer, within these bounds. The upper one is below what a follower queues, and what the log caches.
	minHorizon       = 20 * time.Millisecond
	minPipelineBytes = 640 << 10
	maxPipelineBytes = 12 << 20

	// While light sessions share the pipeline with a flood, the flood gets what is applied in sharedCommits times the
	// delay of a commit, and minSharedBytes at least. So it keeps more where the disk or the link is slow anyway.
	sharedCommits  = 3
	minSharedBytes = 128 << 10
	// loadedBytes of uncommitted batches may make a queue that shows in a measured delay.
	loadedBytes = 256 << 10
)

// pipeline decides when a batch may leave, and how large it may be. It aims to keep the link full, with a queue of
// about one round trip at most.
//
// Its limit on bytes is twice what is delivered in a round trip. While that limit is what holds the rate down, the
// rate doubles in every two round trips. Once the link, a disk or the service does, the limit stops growing.
type pipeline struct {
	// ceiling is the highest limit on bytes.
	ceiling        int
	now, roundTrip time.Duration
	// commitDelay is the shortest time in which a batch of this term was seen to be committed, or 0 before the first.
	commitDelay time.Duration

	// rate is in bytes a second. It is the highest of the recent periods', each of which counts for less as it ages.
	rate        float64
	periodStart time.Duration
	periodBytes int

	// made counts the batches, and recent has the last of them by their numbers.
	made   uint64
	total  laneBytes
	recent [maxUnconfirmed + 1]madeBatch
}

// laneBytes has a size for each lane.
type laneBytes [lanes]int64

type madeBatch struct {
	at time.Duration
	// before is the total of all earlier batches.
	before laneBytes
}

// backlog counts the batches that have yet to reach each stage. Each count includes the one before.
type backlog struct{ uncommitted, unapplied, unconfirmed int }

// newPipeline keeps well within the lag at which a member stops.
func newPipeline(maxLagBytes int64) pipeline {
	return pipeline{ceiling: int(min(max(maxLagBytes/8, minPipelineBytes), maxPipelineBytes))}
}

// observe takes the time, and the round trip to the nearest majority.
func (p *pipeline) observe(now, roundTrip time.Duration) {
	p.now, p.roundTrip = now, roundTrip
	if elapsed := now - p.periodStart; elapsed >= p.horizon() {
		p.rate = max(float64(p.periodBytes)/elapsed.Seconds(), p.rate*7/8)
		p.periodStart, p.periodBytes = now, 0
	}
}

// add takes a batch that has just been made.
func (p *pipeline) add(size laneBytes) {
	p.recent[p.made%uint64(len(p.recent))] = madeBatch{at: p.now, before: p.total}
	p.made++
	for l := range size {
		p.total[l] += size[l]
	}
}

// committed says that a batch has been committed, and how many were made after it.
func (p *pipeline) committed(later int) {
	if delay := p.now - p.nthLast(later+1).at; p.commitDelay == 0 || delay < p.commitDelay {
		p.commitDelay = delay
	}
}

// applied takes the size of a batch that has passed the fence.
func (p *pipeline) applied(bytes int) { p.periodBytes += bytes }

func (p *pipeline) isLoaded(uncommitted int) bool {
	return p.bytesInLast(uncommitted, lightLane)+p.bytesInLast(uncommitted, bulkLane) > loadedBytes
}

// isOpen reports whether another batch may leave, for some bytes of messages. shared says that light sessions are active
// beside a flood.
func (p *pipeline) isOpen(b backlog, queued int, shared bool) bool {
	link := p.linkBatches()
	limit := baseUncommitted + link
	if shared {
		limit++ // the flood runs out of bytes first, which leaves this one to the light sessions
	}
	switch {
	case b.unapplied >= baseUnapplied+2*link:
		return false
	case b.uncommitted > 0 && queued < followBytes && !shared && p.isDiskBound():
		// It would only wait for the disks behind the batch before, where no later message could join it.
		return false
	case b.uncommitted < limit:
		return true
	}
	// Small batches would use up the limit in a burst, and leave the link idle for the rest of the round trip. So as
	// many again may follow, evenly spaced.
	return b.uncommitted < limit+link && p.now-p.nthLast(1).at >= p.roundTrip/time.Duration(link)
}

// isDiskBound reports whether the round trip is short, and the lesser part of a commit.
func (p *pipeline) isDiskBound() bool { return p.linkBatches() == 0 && 2*p.roundTrip < p.commitDelay }

// unconfirmedLimit allows for a second round trip, in which the followers' votes come.
func (p *pipeline) unconfirmedLimit() int { return baseUnconfirmed + 4*p.linkBatches() }

// room is how many bytes a lane may put into the next batch. Each lane is held only against its own bytes, so neither
// can keep the other out.
func (p *pipeline) room(l lane, b backlog, shared bool) int {
	limit, short := p.bytesWithin(p.horizon(), minPipelineBytes), shared && l == bulkLane
	if short {
		limit = min(limit, p.bytesWithin(sharedCommits*p.commitDelay, minSharedBytes), (baseUncommitted+p.linkBatches())*batchBytes)
	}
	size := min(limit/baseUncommitted, batchBytes)
	// Two batches are allowed whatever their size, since one message may be larger than any limit.
	reach := func(batches, bytes int) bool {
		return batches >= baseUncommitted && p.bytesInLast(batches, l)+size/2 > bytes
	}
	if reach(b.uncommitted, limit) || reach(b.unapplied, limit+(baseUnapplied-baseUncommitted)*size) ||
		(short && reach(b.unconfirmed, limit*3/2)) {
		return 0
	}
	return size
}

func (p *pipeline) linkBatches() int { return int(min(p.roundTrip/batchSpacing, maxLinkBatches)) }

func (p *pipeline) horizon() time.Duration { return max(2*p.roundTrip, minHorizon) }

func (p *pipeline) bytesWithin(d time.Duration, least int) int {
	return max(int(min(p.rate*d.Seconds(), float64(p.ceiling))), least)
}

// nthLast counts from 1.
func (p *pipeline) nthLast(n int) *madeBatch {
	return &p.recent[(p.made-uint64(n))%uint64(len(p.recent))]
}

// bytesInLast may be asked for more batches than there are, since entries of earlier terms can be unconfirmed too.
func (p *pipeline) bytesInLast(batches int, l lane) int {
	n := int(min(uint64(batches), p.made, uint64(len(p.recent))))
	if n == 0 {
		return 0
	}
	return int(p.total[l] - p.nthLast(n).before[l])
}
