package lockstep

import "time"

// RunState is what has become of a node's latest run.
type RunState string

// The states of a run. A node writes the first four, and whoever reads its mark finds the others.
const (
	// RunStarting is a node that has not finished its start.
	RunStarting RunState = "starting"
	// RunRunning is one that has started, and writes heartbeats.
	RunRunning RunState = "running"
	// RunStopped is one that ended without an error.
	RunStopped RunState = "stopped"
	// RunFailed is one that ended with an error.
	RunFailed RunState = "failed"
	// RunCrashed is one that ended without recording its end.
	RunCrashed RunState = "crashed"
	// RunSilent is one whose process is there, and no longer writes heartbeats: it is frozen, or its disk hangs.
	RunSilent RunState = "silent"
)

// Mark is what a node has last written of itself in its data directory. It describes the latest run, and has the
// troubles of earlier ones too.
type Mark struct {
	// State is what has become of the run.
	State RunState `json:"state"`
	// Cluster is the cluster's name. It and the next two are zero if no start has got as far as reading them.
	Cluster string `json:"cluster"`
	// Incarnation holds, despite its name, the cluster id.
	Incarnation Incarnation `json:"incarnation"`
	// Member is the node's member id.
	Member MemberID `json:"member"`

	// Host and PID name the process.
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Build names the program, and its version if it has one.
	Build string `json:"build"`
	// Started is when the run began.
	Started time.Time `json:"started"`
	// Heartbeat is when the mark was last written. A running node writes it once a second.
	Heartbeat time.Time `json:"heartbeat"`
	// Page is where the node's status page is, if it has one.
	Page string `json:"page,omitempty"`

	// Address, Role, Ready, Term, CommitPosition and AppliedPosition are those of its MemberStatus at the heartbeat.
	// The role is empty until the node has opened its files.
	Address         string   `json:"address"`
	Role            Role     `json:"role"`
	Ready           bool     `json:"ready"`
	Term            Term     `json:"term"`
	CommitPosition  Position `json:"commit_position"`
	AppliedPosition Position `json:"applied_position"`

	// Errors and Warnings are the latest, newest first. They are kept apart so that no flood of warnings pushes out an error.
	Errors   []Trouble `json:"errors"`
	Warnings []Trouble `json:"warnings"`
}

// Trouble is an error or a warning in a Mark.
type Trouble struct {
	// First and Last are when it first and last happened.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Count is how many times it happened.
	Count int `json:"count"`
	// Text is the error or the log line. A long one is cut short.
	Text string `json:"text"`
}
