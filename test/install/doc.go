// Package install tests the released files for installing and running Toolremit: the chart, config/,
// the monitoring files and the GitOps example.
package install
