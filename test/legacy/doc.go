// Package legacy tests the last release's sidecar under the current manager.
package legacy
