package workload

import "github.com/lockstep-rsm/lockstep/service"

// Mistake is a way in which a replica goes wrong at a reply. Its state is wrong from then on.
type Mistake string

// Mistakes lists them.
var Mistakes = []Mistake{wrongValue, omitsReply, extraReply, closesSession}

const (
	wrongValue    Mistake = "value"
	omitsReply    Mistake = "omit"
	extraReply    Mistake = "extra"
	closesSession Mistake = "close"
)

// Build is one that makes a mistake at the first reply of the entries From to To. The zero value is sound.
type Build struct {
	Mistake  Mistake
	From, To service.LogPosition
}

// MistakeAt returns none for any other entry.
func (b Build) MistakeAt(entry service.LogPosition) Mistake {
	if entry < b.From || entry > b.To {
		return ""
	}
	return b.Mistake
}

// Harmed says that a member's disk is about to be.
type Harmed struct {
	Member service.MemberID
	// OlderCopy says that its directory is put back. Otherwise the end of its log is damaged.
	OlderCopy bool
}

// WentWrong says that a replica has made a mistake. It records no call from then on, so whatever a client has of it
// is in no history.
type WentWrong struct {
	Member   service.MemberID
	Position service.Position
	Mistake  Mistake
}

// misbehave reports whether the reply is still to be offered.
func (s *step) misbehave(to *service.ClientSession, reply *Reply) bool {
	if s.wrong {
		reply.Value++
		return true
	}
	how := s.mistake(s.call.Position.Entry)
	// A session that has closed takes no reply, so nothing would show.
	if how == "" || s.cluster.Session(to.ID()) == nil || s.call.Hook != OnMessage {
		return true
	}
	s.wrong = true
	s.record(WentWrong{Member: s.member, Position: s.call.Position, Mistake: how})
	for key := range registers {
		s.values[registerKey(key)]++
	}
	switch how {
	case wrongValue:
		reply.Value++
	case extraReply:
		to.Offer(reply.encode())
	case closesSession:
		to.Close(1, "closed by one replica")
	}
	return how != omitsReply
}
