#!/usr/bin/env bash
# The half of tpu.sh that runs on each host. gcloud repeats a command when its connection drops,
# so every action is safe to repeat.
set -euo pipefail
upload=$HOME/jaxplan-upload checkout=$HOME/jaxplan-launch
state=$checkout/.cache/launch/tpu venv=$checkout/.cache/venv-tpu
detached=$checkout/launch/detached.sh
action=$1
shift
mkdir -p "$checkout"
cd "$checkout"

load_variables() {
  # shellcheck source=/dev/null
  source "$upload/variables"
  PATH=$venv/bin:$PATH
}

case $action in
  prepare)
    if [[ -e $detached ]] && ! bash "$detached" idle "$state"; then
      rm -f "$upload/variables"
      exit 2
    fi
    rm -rf jaxplan configs launch
    tar -xzf "$upload/source.tgz"
    load_variables
    bash launch/install.sh "$1" "$venv"
    bash launch/programs.sh "$venv/bin/python" "$2"
    (($# == 2)) || bash launch/data.sh "${@:3}"
    ;;
  start)
    [[ -e $upload/variables ]] || exit 0
    load_variables
    rm "$upload/variables"
    JAXPLAN_MULTIHOST=1 exec bash "$detached" start "$state" jaxplan "$@"
    ;;
  logs | stop)
    exec bash "$detached" "$action" "$state"
    ;;
esac
