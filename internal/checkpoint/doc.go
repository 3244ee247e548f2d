// Package checkpoint holds what a gear keeps across workers and runs, in the state directory: how far
// file sources have read, the input that a halt left unsettled, and what was posted to dynamic gears.
// It decides whether a run resumes, starts afresh or is refused.
package checkpoint
