#!/usr/bin/env bash
# Checks this directory's policy, and prints as Markdown how it differs from that of a git revision.
#
#   check.sh REVISION [--fail-on-widen]
set -euo pipefail
cd "$(dirname "$0")"
revision=${1:?usage: check.sh REVISION [--fail-on-widen]}
shift

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive --prefix old/ "$revision" platform teams | tar -x -C "$work"
mkdir "$work/new"
cp -R platform teams "$work/new"

remit lint --strict platform teams >&2
remit test tests.yaml -f platform -f teams >&2
remit diff "$work/old" "$work/new" -o markdown "$@"
