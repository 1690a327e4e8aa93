package engine

import (
	"slices"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// SaveRaftState does all that a step of Raft calls for: it sends, stores and commits. Dragonboat would pass each message
// to one more goroutine, and each commit to another.
func (db *logDB) SaveRaftState(updates []pb.Update, _ uint64) error {
	for i := range updates {
		if err := db.step(&updates[i]); err != nil {
			db.failure.halt(err)
		}
	}
	return nil
}

func (db *logDB) step(u *pb.Update) error {
	db.sender.beginStep(u)
	// A leader's entries leave before its own write. But if it is the only voter it has also committed them by then, and
	// may not even have stored its term, so a non-voter could apply what a crash then takes back.
	early := !slices.ContainsFunc(u.Messages, func(m pb.Message) bool { return m.Type == pb.Replicate && !hasStored(db.log, m.Term, m.Commit) })
	db.sender.send(u.Messages, func(m *pb.Message) bool { return early && m.Type == pb.Replicate })
	// FastApply says that no committed entry is among those to be stored.
	if u.FastApply {
		db.commits.committed(u.CommittedEntries)
	}

	if err := db.saveStep(u); err != nil {
		return err
	}
	term := uint64(db.log.State().Term)
	db.membership.follow(u)
	db.reportTerms(u.CommittedEntries)
	announced := db.commits.saved(term, u.EntriesToSave, len(u.EntriesToSave) > 0 && db.sender.leadsThree())
	db.sender.send(u.Messages, func(m *pb.Message) bool { return !early || m.Type != pb.Replicate })
	db.askNewVoters(u.Messages)
	if announced != 0 {
		db.sender.announce(point{term, announced})
	}
	db.commits.committed(u.CommittedEntries)
	db.sender.sendWithheld()
	return nil
}

// askNewVoters copies a candidate's request for votes to a member whose promotion is in the log, and may be committed. Raft
// ignores that member's answer, but votes in doubt may be safe only along with it.
func (db *logDB) askNewVoters(messages []pb.Message) {
	i := slices.IndexFunc(messages, func(m pb.Message) bool { return m.Type == pb.RequestPreVote || m.Type == pb.RequestVote })
	if i < 0 {
		return
	}
	now, _ := db.membership.get()
	next, _ := db.membershipAtLogEnd() // after an error, no vote in doubt counts
	var copies []pb.Message
	for replica, votes := range next.Votes {
		if votes && !now.Votes[replica] && replica != db.self {
			request := messages[i]
			request.To = uint64(replica)
			copies = append(copies, request)
		}
	}
	db.sender.send(copies, func(*pb.Message) bool { return true })
}
