// Package bench compares the real sidecar, connected to a real manager and a real ledger, with a bare reverse
// proxy. It needs Linux, taskset and two cores.
package bench
