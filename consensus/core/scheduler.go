package core

import "slices"

const (
	// turnBytes is the least that a source earns when its turn comes.
	turnBytes = 16 << 10
	// A source is light if its weight is at most lightBytes, or the heaviest one's is lightRatio times as much.
	lightBytes = 4 << 10
	lightRatio = 32
	// floodBytes is the weight from which a source floods.
	floodBytes = 256 << 10
	// sharedSweeps is how long a light source counts as active after it has sent a message.
	sharedSweeps = 3
)

// lane is a class of sources. A batch takes from the light lane first.
type lane int

const (
	lightLane lane = iota
	bulkLane
	lanes
)

// share is what the scheduler keeps of one source.
type share struct {
	waiting bool
	// deficit is what the source has earned and not used. It is negative after a message that was larger than that.
	deficit int
	// usage is the bytes that it has put into batches, halved at each sweep.
	usage int
}

// weight says how much a source has sent of late.
func (from *source) weight() int { return from.usage + from.messages.Size() }

// scheduler decides whose messages go into a batch. Within a lane it is deficit round robin, so sources get equal
// bytes whatever the size of their messages.
//
// Invariant: a source is in one of the queues, once, exactly if its waiting is set.
type scheduler struct {
	// queues are in the order of the turns.
	queues   [lanes][]*source
	requeued []*source
	// heaviest is the highest weight at the last sweep.
	heaviest int
	// sharedFor counts down the sweeps for which a light source is active beside a flood.
	sharedFor int
}

// offered is told of each frame that a source has queued.
func (s *scheduler) offered(from *source, hasMessages bool) {
	l := s.laneOf(from)
	if hasMessages && l == lightLane && s.heaviest >= floodBytes {
		s.sharedFor = sharedSweeps
	}
	if !from.waiting && from.hasInput() {
		from.waiting = true
		s.queues[l] = append(s.queues[l], from)
	}
}

func (s *scheduler) laneOf(from *source) lane {
	if from.weight() <= max(lightBytes, s.heaviest/lightRatio) && !from.throttle.isContended() {
		return lightLane
	}
	return bulkLane
}

func (s *scheduler) waiting() int { return len(s.queues[lightLane]) + len(s.queues[bulkLane]) }

// isShared reports whether light sources are active beside a flood, and so want a short pipeline.
func (s *scheduler) isShared() bool { return s.sharedFor > 0 }

// sweep lets the past count for less.
func (s *scheduler) sweep(connections map[uint64]*Connection) {
	s.heaviest, s.sharedFor = 0, max(s.sharedFor-1, 0)
	for _, c := range connections {
		s.heaviest = max(s.heaviest, c.source.weight())
		c.source.usage /= 2
	}
}

// taker is the batch that is being made.
type taker interface {
	// admits reports whether a source's messages may enter it.
	admits(*source) bool
	// take moves a source's ack into it, and its messages up to the one that reaches a size. It returns the bytes used.
	take(from *source, size int) int
}

// serve gives turns to a lane's sources until the room is used up or none can use it, and returns the bytes used.
func (s *scheduler) serve(l lane, room int, into taker) (used int) {
	for rivals := len(s.queues[l]); rivals > 0 && used < room; {
		queue, quantum := s.queues[l], max(room/rivals, turnBytes)
		served := 0
		for rivals = 0; served < len(queue) && used < room; served++ {
			from, size := queue[served], 0
			admitted := into.admits(from)
			if admitted {
				from.deficit = min(from.deficit+quantum, batchBytes)
				size = max(min(from.deficit, room-used), 0)
			}
			taken := into.take(from, size)
			used, from.usage, from.deficit = used+taken, from.usage+taken, from.deficit-taken
			switch {
			case !from.hasInput():
				from.waiting, from.deficit = false, min(from.deficit, 0)
			case l == lightLane && s.laneOf(from) == bulkLane:
				s.queues[bulkLane] = append(s.queues[bulkLane], from)
			default:
				s.requeued = append(s.requeued, from)
				if admitted {
					rivals++
				}
			}
		}
		s.queues[l] = append(slices.Delete(queue, 0, served), s.requeued...)
		clear(s.requeued)
		s.requeued = s.requeued[:0]
	}
	return used
}
