// Package vet finds code that a service's hooks can reach and that may act differently on different replicas.
//
// It works in two stages. Each package is reduced on its own to a summary, which names functions, fields and types by
// strings (summarize.go, origins.go, order.go). Then a walk from each hook joins the summaries (walk.go, dispatch.go,
// taint.go, text.go). The standard library is not summarized, but judged by the lists in known.go. So is protobuf, of
// which protobuf.go and options.go know more.
//
// Analyzer carries summaries as facts, for go vet. Check makes them itself, and only for the libraries that a walk enters.
package vet
