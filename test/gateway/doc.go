// Package gateway tests cluster permissions with a real API server, manager, ledger, gateways and sidecars.
package gateway
