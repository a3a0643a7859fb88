#!/usr/bin/env bash
# Runs every fuzz target for the given time. `go test -fuzz` takes one target of one package at once.
# By default, it spends up to a minute minimizing each input that reaches new code, and so hardly fuzzes.
set -euo pipefail

duration=${1:?usage: fuzz.sh DURATION}
git grep --untracked -oE '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do
  echo "== $target in ${file%/*}"
  go test -run '^$' -fuzz "^$target\$" -fuzztime "$duration" -fuzzminimizetime 1s "./${file%/*}" </dev/null
done
