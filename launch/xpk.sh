#!/usr/bin/env bash
# Usage: launch/xpk.sh --name WORKLOAD --cluster CLUSTER --zone ZONE --tpu-type TYPE
#                      (--repository REPO | --image IMAGE) [OPTION...] -- ARGUMENT...
#
# Submits `jaxplan ARGUMENT...` to the TPUs of a GKE cluster that XPK manages.
#
#   --repository REPO  build this checkout's image, and push it to REPO under a new tag
#   --image IMAGE      use an image that was built from launch/Dockerfile
#   --project ID       the Google Cloud project (default: gcloud's)
#   --slices N         the number of slices (default: 1)
#   --max-restarts N   how often to resume after a preemption (default: 20)
#   --grace SECONDS    the time to save a checkpoint in (default: 300)
#   --get-data ENV     also run `jaxplan data get ENV` on each host first
#   --env NAME         pass on a variable, like HF_TOKEN and OPENAI_API_KEY; may be repeated.
#                      They travel in the secret jaxplan-WORKLOAD of Google's Secret Manager
#   --xpk-arg WORD     one more word for `xpk workload create`; may be repeated
#   --dry-run          print the commands and run none
source "$(dirname "$0")/common.sh"

name='' cluster='' zone='' tpu_type='' repository='' image='' project=''
slices=1 max_restarts=20 grace=300
parse '--name --cluster --zone --tpu-type --repository --image --project --slices
  --max-restarts --grace --xpk-arg' '' "$@"
require name cluster zone tpu_type
check name '[a-z]([-a-z0-9]{0,38}[a-z0-9])?' 'at most 40 small letters, digits and inner dashes'
check slices '[1-9][0-9]*' 'a positive number'
check max_restarts '[0-9]+' 'a number'
check grace '[0-9]+' 'a number of seconds'
[[ ${repository:+1}${image:+1} == 1 ]] ||
  fail "Give either --repository, to build and push an image, or --image, to use one."
[[ ${repository##*/} != *[:@]* ]] || fail "--repository takes no tag. Drop it, or use --image."
need_lasting_workdir "A pod's own disk goes with the pod."
need xpk 'Install it with: pip install xpk'
[[ $image ]] || need docker 'Install Docker, or give --image.'
[[ $devices || ! $tpu_type =~ -[0-9]+$ ]] || devices=${tpu_type%-*}-$((${tpu_type##*-} * slices))
HF_TOKEN_PATH=/dev/null preflight # A token that is only stored here doesn't reach the pods.

# XPK pastes the command into YAML as it is, and Kubernetes then expands $(NAME) and $$ in it.
# Neither touches bash's \xHH escapes.
escape() {
  local LC_ALL=C word character code i
  for word in "$@"; do
    if [[ $word && $word != *[!A-Za-z0-9_@%+=:,./-]* ]]; then
      printf ' %s' "$word"
      continue
    fi
    printf " \$'"
    for ((i = 0; i < ${#word}; i++)); do
      character=${word:i:1}
      if [[ $character == [A-Za-z0-9_@%+=:,./-] ]]; then
        printf %s "$character"
      else
        printf -v code %d "'$character"
        printf '\\x%02x' $((code & 255))
      fi
    done
    printf "'"
  done
}

if [[ $repository ]]; then
  # A node keeps the images that it has pulled, so a tag used twice would run old code.
  image=$repository:$name-$(date -u +%Y%m%d-%H%M%S)
  build_image tpu "$image" --platform=linux/amd64
  run docker push "$image"
fi

# XPK sends SIGTERM to the subshell that runs this, so jaxplan must take that shell's place.
command="JAXPLAN_MULTIHOST=1 exec jaxplan$(escape "${arguments[@]}")"
[[ -z ${data[*]} ]] || command="bash /app/launch/data.sh$(escape "${data[@]}") && $command"

# XPK would write any variable into the workload's manifest, for all who can list its jobs.
store_variables() {
  local secrets=(gcloud secrets ${project:+"--project=$project"})
  need gcloud 'Install the Google Cloud CLI, and run: gcloud auth login'
  if [[ $dry_run ]] || ! "${secrets[@]}" describe "$1" >/dev/null 2>&1; then
    run "${secrets[@]}" create "$1" --replication-policy=automatic
  fi
  run "${secrets[@]}" versions add "$1" --data-file=- < <(exports)
}

say_passed
if [[ ${passed[*]} == JAXPLAN_COMMIT ]]; then
  command="export JAXPLAN_COMMIT=$JAXPLAN_COMMIT && $command"
elif [[ ${passed[*]} ]]; then
  store_variables "jaxplan-$name"
  fetch="python /app/launch/secret.py$(escape "$project" "jaxplan-$name")"
  command="variables=\`$fetch\` && eval \"\$variables\" && $command"
fi
run xpk workload create "--workload=$name" "--cluster=$cluster" "--zone=$zone" \
  ${project:+"--project=$project"} "--tpu-type=$tpu_type" "--num-slices=$slices" \
  "--docker-image=$image" "--max-restarts=$max_restarts" \
  "--termination-grace-period-seconds=$grace" \
  "${extra[@]}" "--command=$command"
