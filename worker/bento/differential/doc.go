// Package differential has only tests. They give generated configs to a bento
// gear and to the plain engine, and hold the results equal. For a longer run on fresh seeds:
//
//	go test ./worker/bento/differential -rapid.seed 0 -rapid.checks 2000
package differential
