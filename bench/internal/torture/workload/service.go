package workload

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/service"
)

// imagePad makes an image span several blocks of a disk, so that it can be torn.
const imagePad = 6 << 10

// Service returns the factory for one run of a node. Its services record every call of a hook, and ask
// mistake at each reply whether to go wrong.
func Service(member service.MemberID, record history.Recorder, mistake func(service.LogPosition) Mistake) func() service.ClusteredService {
	made := 0
	return func() service.ClusteredService {
		made++
		if made > 1 {
			record(Replaced{Member: member})
		}
		return &replica{member: member, record: record, mistake: mistake, values: map[string]int64{}}
	}
}

type replica struct {
	service.Base
	member  service.MemberID
	record  history.Recorder
	cluster service.Cluster
	mistake func(service.LogPosition) Mistake
	wrong   bool

	digest uint64
	// values is the rest of the state. Each operation has keys of its own.
	values map[string]int64
}

type savedState struct {
	Digest uint64
	Values map[string]int64
}

func (r *replica) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	r.cluster = c
	if snapshot == nil {
		return nil
	}
	var saved savedState
	if err := json.NewDecoder(snapshot).Decode(&saved); err != nil {
		return err
	}
	r.digest, r.values = saved.Digest, saved.Values
	_, err := io.Copy(io.Discard, snapshot)
	return err
}

func (r *replica) OnTakeSnapshot(w io.Writer) error {
	_, err := w.Write(encode(savedState{Digest: r.digest, Values: r.values}, pad(r.digest, imagePad)))
	return err
}

func (r *replica) OnInit() { r.run(Call{Hook: OnInit}, nil, nil) }

func (r *replica) OnNewLeadershipTermEvent(l service.Leadership) {
	r.run(Call{Hook: OnTerm, Term: l.Term}, nil, nil)
}

func (r *replica) OnSessionOpen(session *service.ClientSession) {
	r.run(Call{Hook: OnOpen}, session, func(s *step) { s.offer(session, Reply{Op: OnOpen}) })
}

func (r *replica) OnSessionMessage(session *service.ClientSession, msg []byte) {
	request := decodeRequest(msg)
	r.run(Call{Hook: OnMessage, Request: request}, session, func(s *step) {
		if o, known := operationNamed(request.Op); known {
			o.apply(s, request)
		}
	})
}

func (r *replica) OnSessionDisconnect(session *service.ClientSession) {
	r.run(Call{Hook: OnDisconnect}, session, func(s *step) { s.offer(session, Reply{Op: OnDisconnect}) })
}

func (r *replica) OnSessionResume(session *service.ClientSession) {
	r.run(Call{Hook: OnResume}, session, nil)
}

func (r *replica) OnSessionClose(session *service.ClientSession, reason service.CloseReason) {
	r.run(Call{Hook: OnClose, Cause: reason.Cause}, session, func(s *step) {
		s.offer(session, Reply{Op: OnClose})
		delete(r.values, repliesKey(session))
	})
}

// step is a hook that is running.
type step struct {
	*replica
	session *service.ClientSession
	call    Call
}

// run records a call before the hook returns, and so before any client can hear of it.
func (r *replica) run(call Call, session *service.ClientSession, do func(*step)) {
	call.Position, call.Time, call.Before = r.cluster.Position(), r.cluster.Time().UnixNano(), r.digest
	if session != nil {
		call.Session = session.ID()
	}
	s := step{replica: r, session: session, call: call}
	if do != nil {
		do(&s)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(encode(s.call, nil)) // it never fails
	r.digest = hash.Sum64()
	s.call.After = r.digest
	if !r.wrong {
		r.record(Applied{At: history.Now(), Member: r.member, Call: s.call})
	}
}

// answer replies to the running message.
func (s *step) answer(reply Reply) {
	reply.Op = s.call.Request.Op
	s.offer(s.session, reply)
}

func (s *step) offer(to *service.ClientSession, reply Reply) {
	reply.Number = uint64(s.values[repliesKey(to)] + 1)
	if to == s.session {
		reply.Cause = s.call.Request.Number
	}
	if s.misbehave(to, &reply) && to.Offer(reply.encode()) {
		s.values[repliesKey(to)]++
		s.call.Offers = append(s.call.Offers, Offer{Session: to.ID(), Reply: reply})
	}
}

func repliesKey(s *service.ClientSession) string { return fmt.Sprint("replies to ", s.ID()) }
