// Package schema holds the FlatBuffers schemas and the code that flatc 25.12.19 makes of them.
// Its accessors trust their input: verify a buffer with package flat first.
package schema

//go:generate flatc --go --gen-onefile --go-namespace schema session.fbs batch.fbs
