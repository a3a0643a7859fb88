// Package faults tests the real sidecar with faulty clients, upstreams and ledgers. The manager's faults are tested
// in internal/manager, and the ledger's in cmd/remit-ledger.
package faults
