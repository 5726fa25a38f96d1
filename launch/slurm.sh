#!/usr/bin/env bash
# Usage: launch/slurm.sh --gpus [TYPE:]N --time LIMIT [OPTION...] -- ARGUMENT...
#
# Installs this checkout, and submits `jaxplan ARGUMENT...` with one process on each node. The
# nodes must see the checkout. Near its time limit the job saves a checkpoint and queues again.
#
#   --gpus [TYPE:]N    the GPUs of each node
#   --time LIMIT       the time limit, as sbatch takes it, such as 4:00:00
#   --nodes N          the number of nodes (default: 1)
#   --cpus N           the CPUs of each node (default: 8 for each GPU)
#   --memory SIZE      the memory of each node (default: 64G for each GPU)
#   --partition NAME   the partition (default: Slurm's)
#   --account NAME     the account (default: Slurm's)
#   --name NAME        the job's name; its log is NAME-JOBID.log (default: jaxplan)
#   --max-restarts N   how often to queue again (default: 20)
#   --grace SECONDS    the time to save a checkpoint in (default: 300)
#   --venv DIR         use the jaxplan of this environment, and install nothing
#   --devices NAME     what the run must fit, such as h100-16 (default: from --gpus TYPE:N)
#   --get-data ENV     also run `jaxplan data get ENV` here first
#   --sbatch-arg WORD  one more word for sbatch; may be repeated
#   --dry-run          print the commands and run none
source "$(dirname "$0")/common.sh"

gpus='' time='' nodes=1 cpus='' memory='' partition='' account='' name=jaxplan
max_restarts=20 grace=300
parse '--gpus --time --nodes --cpus --memory --partition --account --name --max-restarts
  --grace --venv --sbatch-arg' '' "$@"
require gpus time
check gpus '([^:,]+:)?[1-9][0-9]*' 'a number, such as 8 or h100:8'
count=${gpus#*:}
cpus=${cpus:-$((8 * count))} memory=${memory:-$((64 * count))G}
check time '([0-9]+-)?[0-9]+(:[0-9]+){0,2}' 'a time, such as 4:00:00 or 2-00:00:00'
check nodes '[1-9][0-9]*' 'a positive number'
check cpus '[1-9][0-9]*' 'a positive number'
check memory '[0-9]+[KMGT]?' 'a size, such as 500G'
check name '[A-Za-z0-9][-A-Za-z0-9_.]*' 'letters, digits, dots and dashes'
check max_restarts '0|[1-9][0-9]*' 'a number'
check grace '[0-9]+' 'a number of seconds'
need sbatch "Run this on the cluster's login node."

check_venv
[[ $devices || $gpus != *:* ]] || devices=${gpus%:*}-$((count * nodes))
preflight
prepare_cuda_host
run sbatch "--job-name=$name" "--nodes=$nodes" --ntasks-per-node=1 "--gpus-per-node=$gpus" \
  "--cpus-per-task=$cpus" "--mem=$memory" "--time=$time" \
  ${partition:+"--partition=$partition"} ${account:+"--account=$account"} \
  --export=ALL --output=%x-%j.log --open-mode=append --requeue "--signal=B:USR1@$grace" \
  "${extra[@]}" "$root/launch/slurm_job.sh" "$count" "$max_restarts" \
  "$venv/bin/jaxplan" "${arguments[@]}"
