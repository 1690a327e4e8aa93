// Package testbed runs a throwaway cluster on this machine, with its nodes in child processes or in
// this one, and reports what they use.
//
// A child is this same executable, which must call [Serve] first. It takes requests on a pipe whose
// other end only the parent holds. However the parent ends, the kernel closes that end, and the child
// then removes the cluster's directory and exits.
package testbed
