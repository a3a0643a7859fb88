name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [lint, check-generated, test, test-integration]
    steps:
    - uses: actions/checkout@v6
      with:
        fetch-depth: 0 # The upgrade tests build the last release.
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
    - uses: mamba-org/setup-micromamba@v2
    # promtool comes from apt, and Chromium's sandbox needs user namespaces, which Ubuntu restricts.
    - run: sudo apt-get update && sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      if: matrix.target == 'test-integration'
    - run: make ${{ matrix.target }}

  e2e:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v6
      with:
        fetch-depth: 0 # The upgrade tests build the last release.
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
    - uses: mamba-org/setup-micromamba@v2
    - uses: helm/kind-action@v1
      with:
        cluster_name: kind
    - run: make test-e2e
