// Package offline is the tools that work on the files of stopped nodes: replay, restore, recover and quarantine.
//
// Package cluster has their entry points, and documents their options and results for users. A type here that has the
// name of one there has the same meaning, and is converted there.
package offline
