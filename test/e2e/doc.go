// Package e2e tests the installed product on a cluster that has a real kubelet and a default StorageClass.
//
// It uses the current kubeconfig, and installs and removes Toolremit there. Images reach the nodes
// through the command in E2E_LOAD, which is given an archive (the default suits kind), or through
// the registry in E2E_REGISTRY.
package e2e
