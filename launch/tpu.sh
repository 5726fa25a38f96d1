#!/usr/bin/env bash
# Usage: launch/tpu.sh --name TPU --zone ZONE [OPTION...] -- ARGUMENT...
#        launch/tpu.sh --name TPU --zone ZONE --logs | --stop
#
# Copies this checkout to every host of a TPU VM or slice that exists, installs it, starts
# `jaxplan ARGUMENT...` on each, and prints the log. Ctrl-C leaves the run going.
#
#   --project ID     the Google Cloud project (default: gcloud's)
#   --iap            connect through an IAP tunnel
#   --internal-ip    connect to the hosts' internal addresses
#   --devices NAME   what the run must fit, such as v6e-8 (default: what gcloud says of the TPU)
#   --get-data ENV   also run `jaxplan data get ENV` on each host first
#   --env NAME       pass on a variable, like HF_TOKEN and OPENAI_API_KEY; may be repeated
#   --logs           print the log of the last run, until that ends
#   --worker N       whose log to print (default: all, as any of them may be the one that prints)
#   --stop           make the run save a checkpoint and exit
#   --dry-run        print the commands and run none
source "$(dirname "$0")/common.sh"

name='' zone='' project='' worker=all iap='' internal_ip=''
parse '--name --zone --project --worker' '--iap --internal-ip --logs --stop' "$@"
require name zone
check name '[a-z][-a-z0-9]*' "a TPU's name, such as my-slice"
check worker '[0-9]+|all' 'a number'
[[ $iap$internal_ip != 11 ]] || fail "Give only one of --iap and --internal-ip."
need gcloud 'Install the Google Cloud CLI, and run: gcloud auth login'

tpu_vm=(gcloud ${iap:+alpha} compute tpus tpu-vm)
place=("--zone=$zone" ${project:+"--project=$project"})
route=(${iap:+--tunnel-through-iap} ${internal_ip:+--internal-ip})

# on WORKER ACTION ARGUMENT...
on() {
  run "${tpu_vm[@]}" ssh "$name" "${place[@]}" "${route[@]}" "--worker=$1" \
    "--command=$(quote bash jaxplan-upload/tpu_host.sh "${@:2}")"
}

# A dry run may be for a TPU that is yet to be made.
look_at_the_tpu() {
  local described hosts kind
  if ! described=$("${tpu_vm[@]}" describe "$name" "${place[@]}" \
    '--format=value(networkEndpoints.len(),acceleratorType)' 2>/dev/null); then
    [[ $dry_run ]] ||
      fail "Can't find the TPU $name in $zone. Check --name, --zone, --project and your login."
    return 0
  fi
  read -r hosts kind <<<"$described"
  devices=${devices:-$kind}
  ((hosts < 2)) || need_lasting_workdir "The $hosts hosts of $name must all see one workdir."
}

upload() {
  local folder=$scratch/jaxplan-upload
  run mkdir -m 700 "$folder"
  run cp "$root/launch/tpu_host.sh" "$folder"
  # COPYFILE_DISABLE and --no-xattrs leave out the metadata of macOS.
  COPYFILE_DISABLE=1 run tar -czf "$folder/source.tgz" --no-xattrs --exclude=__pycache__ \
    -C "$root" pyproject.toml constraints.txt README.md jaxplan configs launch
  [[ $dry_run ]] || (umask 077 && exports >"$folder/variables")
  run "${tpu_vm[@]}" scp "$folder" "$name:" "${place[@]}" "${route[@]}" --worker=all --recurse
}

if [[ $stop ]]; then
  on all stop
  exit
elif [[ -z $logs ]]; then
  look_at_the_tpu
  HF_TOKEN_PATH=/dev/null preflight # A token that is only stored here doesn't reach the hosts.
  say_passed
  make_scratch
  upload
  run rm -r "$scratch"
  # Two steps, so that no host waits for one that is still installing, or that failed to.
  on all prepare "tpu$extras" "$programs" "${data[@]}"
  on all start "${arguments[@]}"
  [[ $dry_run ]] || say "Started. Ctrl-C leaves it going; come back with --logs or --stop."
fi
on "$worker" logs
