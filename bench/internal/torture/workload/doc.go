// Package workload is the service that is tortured, and its clients. Both only record what they see;
// package check judges it.
//
// An operation is a file that calls addOperation from init, and a kind of client one that calls addKind.
package workload
