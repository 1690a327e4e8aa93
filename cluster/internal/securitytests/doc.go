// Package securitytests holds the tests of docs/security.md that need whole nodes. They have a process
// of their own, since they change its umask and open thousands of sockets.
package securitytests
