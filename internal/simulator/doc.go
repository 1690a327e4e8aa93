// Package simulator runs the pure parts of a cluster on one goroutine and on simulated time. All chance comes from one
// seed, so a run that fails can be repeated exactly.
//
//	go test ./internal/simulator
//	go test ./internal/simulator -run Seeds -seed 1000 -seeds 5000
//	go test ./internal/simulator -run Seeds -seed 1234 -seeds 1 -v -events
//	go test ./internal/simulator -tags removable_safeguards -run Removal
//
// The first command takes a few seconds, the second runs more seeds, and the third prints every event of one. The last
// shows that the checks notice a missing safeguard. A failure prints its seed, its check, and the last events before it.
//
// Each of three or five members has a real core.Core and a real service.ClusteredServiceAgent, and judges its doubt
// and its votes by the rules of package members. All else is a model: Raft, the disk, the network, the clients, and
// the shell that package consensus puts around the core. A change to how that shell drives the core belongs in
// node_test.go too. The models leave out credit, changes of members, streams, queries and cluster shutdowns.
// "go run ./bench torture --simulate" runs whole nodes, dragonboat included, but does not repeat exactly.
//
// A run has faults for some seconds, and then heals them all. It ends when every client has been served again.
//
//	world_test.go       simulated time, the trace and the network
//	disk_test.go        a member's log, images and votes
//	raft_test.go        replication, with dragonboat's quirks; election_test.go has the elections
//	node_test.go        the shell around the core and the agent
//	peers_test.go       reports, clock readings, copies of images and handovers
//	connection_test.go  the leader's end of a session; client_test.go has the other
//	service_test.go     the service, which also checks how it is called
//	faults_test.go      the faults
//	checks_test.go      the other checks
//
// Nothing here may range over a map, read a real clock, or draw from any random source but the world's.
// The package consists of tests because nothing else may import both consensus and service.
package simulator
