#!/usr/bin/env bash
# Prints the directory that holds a set of tools, after installing them in the user's cache if they are
# missing. It needs no root. Tools come from conda-forge if micromamba is there, and else from Go modules.
#
#   tools.sh kube         kube-apiserver, etcd and kubectl; KUBEBUILDER_ASSETS if that is set
#   tools.sh deploy       helm and kustomize
#   tools.sh lint         golangci-lint
#   tools.sh sdk          Node.js, and Python with the SDKs, ruff and mypy (needs micromamba)
#   tools.sh postgres     PostgreSQL (needs micromamba)
#   tools.sh pgbouncer    PgBouncer, which conda-forge lacks (needs apt-get)
#   tools.sh promtool     promtool, which conda-forge lacks (needs apt-get)
#   tools.sh node         the programs of a Kubernetes node, for cluster.sh (needs micromamba)
set -euo pipefail

kubernetes=1.34.3
etcd=3.4.16
helm=4.2.0
kustomize=5.8.1
golangci_lint=2.16.0
setup_envtest=0.25.3

cache=${TOOLREMIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/toolremit}

has_command() { command -v "$1" >/dev/null; }

# Runs an installer once for each list of pinned versions, and prints the directory that it filled.
install_cached() {
  local installer=$1; shift
  local prefix
  prefix=$cache/$group-$(cksum <<<"$*" | cut -d' ' -f1)
  if [[ ! -e $prefix/.complete ]]; then
    echo "Installing $* in $prefix" >&2
    mkdir -p "$cache"
    rm -rf "$prefix"
    "$installer" "$prefix" "$@" >&2 || exit
    touch "$prefix/.complete"
  fi
  echo "$prefix/bin"
}

install_from_conda() {
  local prefix=$1; shift
  if ! has_command micromamba; then
    echo "The $group tools need micromamba. Install it, or put them on PATH: $*" >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
}

install_from_go() {
  local prefix=$1; shift
  for module in "$@"; do GOBIN=$prefix/bin go install "$module" || return; done
}

# Unpacks the packages that match a pattern, since installing them would need root and start a server.
install_from_debian() {
  local prefix=$1 pattern=$2
  mkdir -p "$prefix"
  (
    cd "$prefix" &&
      apt-get download "$pattern" &&
      printf '%s\n' ./*.deb | xargs -I{} dpkg --extract {} . &&
      rm ./*.deb &&
      ln -s usr/bin bin
  )
}

# Unpacks PgBouncer with the libraries that a bare machine lacks, behind a script that loads them.
install_pgbouncer() {
  local prefix=$1
  install_from_debian "$@" || return
  mkdir -p "$prefix/usr/bin"
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$(echo "$prefix"/usr/lib/*-linux-gnu)" \
    "$prefix/usr/sbin/pgbouncer" >"$prefix/bin/pgbouncer"
  chmod +x "$prefix/bin/pgbouncer"
}

# Ends the script if one directory on PATH already holds all of these programs. It is only for tools that
# Go cannot build: the others are always the pinned versions, whose output is the same for everyone.
exit_if_installed() {
  local directory
  directory=$(command -v "$1") || return 0
  directory=${directory%/*}
  for program in "$@"; do [[ -x $directory/$program ]] || return 0; done
  echo "$directory"
  exit
}

group=${1:-}
case $group in
  kube)
    if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
      echo "$KUBEBUILDER_ASSETS"
    elif has_command micromamba; then
      install_cached install_from_conda kubernetes-server=$kubernetes kubernetes-client=$kubernetes etcd=$etcd
    else
      bin=$(install_cached install_from_go sigs.k8s.io/controller-runtime/tools/setup-envtest@v$setup_envtest)
      "$bin/setup-envtest" use "${kubernetes%.*}" --bin-dir "$cache/envtest" --print path
    fi
    ;;
  deploy)
    if has_command micromamba; then
      install_cached install_from_conda kubernetes-helm=$helm kustomize=$kustomize
    else
      install_cached install_from_go helm.sh/helm/v4/cmd/helm@v$helm sigs.k8s.io/kustomize/kustomize/v5@v$kustomize
    fi
    ;;
  lint)
    # The linter can only read the Go release that built it, so it is always built from source.
    install_cached install_from_go github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint
    ;;
  sdk)
    exit_if_installed ruff mypy python node npm
    # mypy's runtime library decides the version of Python.
    install_cached install_from_conda nodejs=26.10.0 python=3.11 mcp=1.28.1 anthropic=1.4.0 openai=2.29.0 \
      psycopg=3.3.3 ruff=0.16.9 mypy=2.3.0
    ;;
  postgres)
    exit_if_installed initdb pg_ctl
    install_cached install_from_conda postgresql=18.6
    ;;
  pgbouncer)
    exit_if_installed pgbouncer
    install_cached install_pgbouncer '?version(.)?name("^(pgbouncer|libevent-2\.1-7(t64)?|libc-?ares2)$")'
    ;;
  promtool)
    exit_if_installed promtool
    # Some releases have it in the server's package, and others in one of its own.
    install_cached install_from_debian '?or(?exact-name(prometheus),?exact-name(promtool))'
    ;;
  node)
    install_cached install_from_conda kubernetes-server=$kubernetes kubernetes-node=$kubernetes \
      kubernetes-client=$kubernetes etcd=$etcd runc=1.4.1
    ;;
  *) sed -n '2,12s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
