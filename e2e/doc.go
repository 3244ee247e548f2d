// Package e2e tests the gearbox command from outside, with real processes and signals. It has only tests.
package e2e
