#!/usr/bin/env bash
# Generates the CRDs and roles from the Go source into the chart, then renders config/ from the
# chart, so that Helm, kustomize and install.yaml all install the same objects.
set -euo pipefail
cd "$(dirname "$0")/.."
chart=charts/toolremit

rm -f config/crd/bases/* $chart/files/crds/*
go tool controller-gen crd:allowDangerousTypes=true paths=./api/... output:crd:artifacts:config=config/crd/bases
cp config/crd/bases/* $chart/files/crds/

generate_role() {
  local component=$1; shift
  go tool controller-gen "rbac:roleName=toolremit-$component,fileName=$component.yaml" "${@/#/paths=}" \
    output:rbac:artifacts:config=$chart/files/rbac
}
list_rbac_directories() { grep -rlF --include='*.go' +kubebuilder:rbac "$@" | sed 's,/[^/]*$,,' | sort -u; }
# shellcheck disable=SC2046 # Each directory is an argument.
generate_role manager $(list_rbac_directories ./internal --exclude-dir=ledger)
# shellcheck disable=SC2046
generate_role ledger $(list_rbac_directories ./internal/shared/kube/auth ./internal/ledger)

render_template() {
  {
    echo "# Generated from $chart/templates/$1 by make manifests. Do not edit."
    helm template toolremit $chart --namespace toolremit-system --show-only "templates/$1" | grep -vE '^(# Source: |$)'
  } >"config/$2"
}
render_template manager.yaml manager/manager.yaml
render_template ledger.yaml ledger/ledger.yaml
render_template rbac.yaml rbac/role.yaml
render_template status-rbac.yaml rbac/status.yaml
render_template user-roles.yaml rbac/user_roles.yaml
render_template webhooks.yaml webhook/manifests.yaml
render_template admission-policy.yaml webhook/policy.yaml
render_template network-policies.yaml network-policy/policies.yaml
