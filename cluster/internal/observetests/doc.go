// Package observetests has no code. It tests a service's log lines and metrics on whole clusters.
package observetests
