#!/usr/bin/env bash
# Usage: launch/gpu.sh [OPTION...] -- ARGUMENT...
#        launch/gpu.sh [--name NAME] --logs | --stop
#
# Installs this checkout, starts `jaxplan ARGUMENT...` on the GPUs of this Linux machine, and
# prints the log. Ctrl-C or a dropped connection leaves the run going.
#
#   --name NAME        tells this run from others on the machine (default: jaxplan)
#   --venv DIR         use the jaxplan of this environment, and install nothing
#   --docker           build this checkout's image, and run in it
#   --image IMAGE      run in an image that was built from launch/Dockerfile
#   --docker-arg WORD  one more word for `docker run`; may be repeated
#   --env NAME         pass a variable to Docker, like HF_TOKEN and OPENAI_API_KEY; may be repeated
#   --devices NAME     what the run must fit, such as h100-8 (default: what nvidia-smi lists)
#   --get-data ENV     also run `jaxplan data get ENV` first
#   --logs             print the log of the last run, until that ends
#   --stop             make the run save a checkpoint and exit
#   --dry-run          print the commands and run none
source "$(dirname "$0")/common.sh"

name=jaxplan docker='' image=''
parse '--name --venv --image --docker-arg' '--docker --logs --stop' "$@"
check name '[A-Za-z0-9][-A-Za-z0-9_.]*' 'letters, digits, dots and dashes'
[[ ${venv:+1}$docker${image:+1} != 11* ]] || fail "Give only one of --venv, --docker and --image."
[[ $docker$image || -z ${extra[*]} ]] || fail "--docker-arg needs --docker or --image."
for program in flock setsid; do
  need "$program" 'Run this on the GPU machine itself, with util-linux installed.'
done
detached=$root/launch/detached.sh state=$root/.cache/launch/$name

# Sets $container to the start of a `docker run` that sees the user's files at their own paths.
describe_container() {
  local folder variable
  # Files belong to the user, a teacher on localhost is in reach, and NCCL has its memory.
  container=(docker run --rm --init --gpus=all --stop-timeout=300 --network=host --ipc=host
    "--user=$(id -u):$(id -g)" --env=HOME --env=USER "--workdir=$PWD")
  for folder in "$PWD" "$HOME/.cache" "$workdir" "$data_dir"; do
    [[ $folder && $folder != *://* ]] || continue
    [[ $folder == /* ]] || folder=$PWD/$folder
    [[ $folder != *:* ]] || fail "Docker can't mount $folder. Choose a path with no colon."
    [[ $folder != "$PWD"/* || $folder == */../* ]] || continue
    [[ " ${container[*]} " != *" --volume=$folder:$folder "* ]] || continue
    # Docker would make a missing one as root.
    [[ -d $folder ]] || run mkdir -p "$folder"
    container+=("--volume=$folder:$folder")
  done
  [[ -z $CUDA_VISIBLE_DEVICES ]] || pass CUDA_VISIBLE_DEVICES
  for variable in "${passed[@]}"; do
    container+=("--env=$variable")
  done
  container+=("${extra[@]}")
}

visible_gpus() {
  local names=()
  command -v nvidia-smi >/dev/null || return 0
  mapfile -t names < <(nvidia-smi --query-gpu=name --format=csv,noheader \
    ${CUDA_VISIBLE_DEVICES:+"--id=$CUDA_VISIBLE_DEVICES"})
  printf %s "${names[0]}-${#names[@]}"
}

prepare_container() {
  describe_container
  if [[ $docker ]]; then
    image=jaxplan:cuda
    build_image cuda "$image"
  fi
  [[ -z ${data[*]} ]] ||
    run "${container[@]}" --entrypoint=bash "$image" /app/launch/data.sh "${data[@]}"
}

if [[ $logs$stop ]]; then
  run "$detached" ${logs:+logs} ${stop:+stop} "$state"
  exit
fi

[[ $dry_run ]] || "$detached" idle "$state"
[[ -z $docker$image ]] ||
  need docker 'Install Docker and the NVIDIA Container Toolkit, or drop --docker and --image.'
check_venv
devices=${devices:-$(visible_gpus)}
preflight
if [[ $docker$image ]]; then
  prepare_container
  command=("${container[@]}" "$image")
else
  prepare_cuda_host
  command=("$venv/bin/jaxplan")
fi
run "$detached" start "$state" "${command[@]}" "${arguments[@]}"
[[ -z $dry_run ]] || exit 0

# What stops this script on purpose, such as a service manager, means to stop the run.
trap '"$detached" stop "$state"' TERM
say "Started. Ctrl-C leaves it going; come back with --logs or --stop."
set -m # gives the reader a process group, to end with this script
"$detached" logs "$state" </dev/null &
reader=$!
set +m
trap 'kill -- "-$reader" 2>/dev/null || true' EXIT
while kill -0 "$reader" 2>/dev/null; do wait "$reader" || true; done
wait "$reader"
