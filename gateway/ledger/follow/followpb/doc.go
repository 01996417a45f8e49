// Package followpb is the wire format in which a log is followed. Nothing in it is
// authenticated; package follow checks it.
package followpb

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. follow.proto
