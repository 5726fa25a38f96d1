#!/usr/bin/env bash
# data.sh [--data-dir=DIR] ENV[,OPTION]... runs `jaxplan data get` for each, and accepts data that
# is already there.
set -uo pipefail

# A download has no other hosts to wait for.
unset JAXPLAN_MULTIHOST JAX_COORDINATOR_ADDRESS

place=()
if [[ $1 == --data-dir=* ]]; then
  place=("$1")
  shift
fi
for wanted in "$@"; do
  IFS=, read -ra words <<<"$wanted"
  echo "Getting the data of ${words[0]}." >&2
  message=$(jaxplan data get "${words[@]}" "${place[@]}" 2>&1) && continue
  status=$?
  [[ $status == 2 && $message == *"already exists"* ]] && continue
  printf '%s\n' "$message" >&2
  exit "$status"
done
