// Package checkpoint holds what a gear keeps across workers and runs, in the state directory.
package checkpoint
