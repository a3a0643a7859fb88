#!/usr/bin/env bash
# Installs and lints the TypeScript and Python code of the tests and examples.
#
#   scripts.sh install   install the npm dependencies of each directory that has a lock file
#   scripts.sh lint      run each of those directories' lint script, and ruff and mypy on all Python
set -euo pipefail

list_directories_with() { git ls-files -- "$1" | sed 's,/[^/]*$,,' | sort -u; }

case ${1:-} in
  install)
    for directory in $(list_directories_with '*/package-lock.json'); do
      # npm writes this file last, so a newer one means that the directory is complete and current.
      [[ $directory/node_modules/.package-lock.json -nt $directory/package-lock.json ]] ||
        (cd "$directory" && npm ci --no-audit --no-fund)
    done
    ;;
  lint)
    for directory in $(list_directories_with '*/package-lock.json'); do
      (cd "$directory" && npm run --if-present lint)
    done
    # One directory at a time, because mypy takes two files of one name for the same module.
    for directory in $(list_directories_with '*/*.py'); do
      ruff check "$directory"/*.py
      ruff format --check "$directory"/*.py
      mypy --strict "$directory"/*.py
    done
    ;;
  *) sed -n '2,5s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
