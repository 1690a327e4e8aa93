// Package auth has the types with which a node decides who a client is, and what it may do.
//
// [Access] is the built-in rules. An [Authenticator] and an [Authorizer] are your own code, which has the last word.
// All three go in cluster.Config, and package cluster has an alias for each name here. docs/security.md has examples.
package auth
