// Package releasetests checks that what a release stored opens, whole, in this build.
//
// Each archive in testdata was written by the commit that it is named for, and is never edited. To add a release's, run
// ".ci/release fixture COMMIT". An archive holds:
//
//	stopped/node-N   three members that were stopped in good order, with short segments and a trimmed log
//	killed/node-N    three members of another cluster after kill -9, with a whole log
//	backup           a backup of the first cluster
//	NAME.json        for each of those three, a ledger.Record: what the release itself read there
//	printed/         what the release's lockstep command printed for them, for the test in cmd/lockstep
//
// The nodes' clocks were set to January 2020, so the tests hold on any date in the century after. The files name the host
// "fixture", paths under /tmp/lockstep-fixture and, in a panic's stack, Go's own directory. None of these has to exist.
// The members' old addresses are on loopback, in 127.83.0.0/24, where they look for each other before they try the new ones.
package releasetests
