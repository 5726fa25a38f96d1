# shellcheck shell=bash disable=SC2034
# What the launchers have in common. It must run on the bash 3.2 of macOS, where `set -u` takes
# an empty array for an unset one.
set -eo pipefail

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
script=launch/$(basename "$0")
dry_run='' get_data='' logs='' stop='' devices='' venv=''
arguments=() # for jaxplan
extra=()     # for sbatch, xpk or docker
passed=()    # names of variables; their values never go on a command line
data=()      # for data.sh
extras='' programs='' # for install.sh and programs.sh, each with commas

fail() {
  printf '%s: %s\n' "$script" "$*" >&2
  exit 2
}

say() {
  printf '%s\n' "$*" >&2
}

# Prints one line that a POSIX shell reads back as the same words.
quote() {
  local LC_ALL=C word gap='' mark="'" escaped="'\\''"
  for word in "$@"; do
    case $word in
      '' | *[!A-Za-z0-9_@%+=:,./-]*) printf "%s'%s'" "$gap" "${word//$mark/$escaped}" ;;
      *) printf '%s%s' "$gap" "$word" ;;
    esac
    gap=' '
  done
}

run() {
  if [[ $dry_run ]]; then
    printf '%s\n' "$(quote "$@")"
  else
    "$@"
  fi
}

# parse OPTIONS FLAGS WORD... sets $a_b for --a-b, and $arguments to what follows `--`.
parse() {
  local options=" ${1//$'\n'/ } --env --get-data --devices " flags=" $2 --dry-run " option value variable
  shift 2
  while (($#)) && [[ $1 != -- ]]; do
    option=${1%%=*}
    if [[ $1 == -h || $1 == --help ]]; then
      sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
      exit 0
    elif [[ $1 != -* ]]; then
      fail "Put -- before the arguments of jaxplan, as in: $script ... -- run RECIPE --workdir DIR"
    elif [[ $flags == *" $option "* ]]; then
      [[ $1 == "$option" ]] || fail "$option takes no value."
      value=1
    elif [[ $options != *" $option "* ]]; then
      fail "Unknown option $option. See --help; the options of jaxplan go after --."
    elif [[ $1 == *=* ]]; then
      value=${1#*=}
    else
      shift
      value=$1
      [[ $value != --* || ($option == --*-arg && $value != --) ]] || value=''
    fi
    [[ $value ]] || fail "$option needs a value. See --help."
    shift
    variable=${option#--}
    case $option in
      --env) pass "$value" ;;
      --*-arg) extra+=("$value") ;;
      *) printf -v "${variable//-/_}" %s "$value" ;;
    esac
  done
  arguments=("${@:2}")
  if [[ $logs$stop ]]; then
    [[ $logs$stop == 1 && $# == 0 ]] || fail "Give only one of --logs, --stop and -- ARGUMENT..."
  elif (($# < 2)); then
    fail "End with -- and the arguments of jaxplan, as in: $script ... -- run RECIPE --workdir DIR"
  fi
  pass_if_set HF_TOKEN OPENAI_API_KEY
  workdir=$(argument --workdir)
  data_dir=$(argument --data-dir)
}

# Has a jaxplan on this machine refuse what can't work, and notes what the hosts will need.
preflight() {
  local folder needs kind value downloads=()
  refuse_keys_in_arguments
  for folder in "$venv" "$root/.venv" "$root/.cache/venv-cuda" "$root/.cache/venv-preflight"; do
    [[ ! -x $folder/bin/jaxplan ]] || break
  done
  [[ $folder != */venv-preflight ]] || "$root/launch/install.sh" '' "$folder"
  needs=$("$folder/bin/jaxplan" preflight ${devices:+"--devices=$devices"} -- "${arguments[@]}")
  while read -r kind value; do
    case $kind in
      extra) extras=$extras,$value ;;
      java | spacy) programs=${programs:+$programs,}${value:-$kind} ;;
      data) [[ ${value%%,*} == "$get_data" && $value != *,* ]] || downloads+=("$value") ;;
      variable) pass_if_set "$value" ;;
    esac
  done <<<"$needs"
  [[ -z $get_data || " ${downloads[*]}" == *" $get_data,"* ]] || downloads+=("$get_data")
  [[ -z ${downloads[*]} ]] || data=(${data_dir:+"--data-dir=$data_dir"} "${downloads[@]}")
  refuse_keys_in_arguments
  # The hosts get no .git, and results name their commit.
  if JAXPLAN_COMMIT=$(git -C "$root" describe --always --dirty --abbrev=40 --exclude='*' 2>/dev/null)
  then
    export JAXPLAN_COMMIT
    pass JAXPLAN_COMMIT
  fi
}

refuse_keys_in_arguments() {
  local variable value
  for variable in "${passed[@]}"; do
    value=${!variable}
    if [[ $variable =~ TOKEN|KEY|SECRET ]] && ((${#value} >= 8)) &&
      [[ "${arguments[*]} ${extra[*]}" == *"$value"* ]]; then
      fail "An argument holds the value of $variable, which would be logged. Give only its name."
    fi
  done
}

pass_if_set() {
  local variable
  for variable in "$@"; do
    [[ -z $(printenv "$variable") ]] || pass "$variable"
  done
}

# Prints the variables that are passed on, as lines for a shell.
exports() {
  local variable
  for variable in "${passed[@]}"; do
    printf '%s\n' "$(quote export "$variable=${!variable}")"
  done
}

pass() {
  # A wrong name may be a secret, so it is never repeated.
  if ! [[ $1 =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || ! printenv "$1" >/dev/null; then
    fail "--env takes the name of an exported variable, as in: export NAME=...; $script --env NAME"
  fi
  [[ " ${passed[*]} " == *" $1 "* ]] || passed+=("$1")
}

# Prints the value of one of jaxplan's own options.
argument() {
  local word previous='' value=''
  for word in "${arguments[@]}"; do
    [[ $previous != "$1" ]] || value=$word
    [[ $word != "$1="* ]] || value=${word#*=}
    previous=$word
  done
  printf %s "$value"
}

require() {
  local variable
  for variable in "$@"; do
    [[ ${!variable} ]] || fail "--${variable//_/-} is missing. See --help."
  done
}

# check VARIABLE PATTERN DESCRIPTION
check() {
  [[ ${!1} =~ ^($2)$ ]] || fail "--${1//_/-} must be $3, not '${!1}'."
}

# need PROGRAM FIX
need() {
  [[ $dry_run ]] || command -v "$1" >/dev/null || fail "$1 is not on the PATH. $2"
}

# need_lasting_workdir REASON
need_lasting_workdir() {
  case $workdir in
    '' | /* | *://*) ;;
    *) fail "$1 Give --workdir a bucket (gs://...) or the absolute path of a network disk." ;;
  esac
}

# Sets $scratch to a private folder that goes when the script ends.
make_scratch() {
  scratch=SCRATCH
  if [[ -z $dry_run ]]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
  fi
}

check_venv() {
  [[ -z $venv || $venv == /* ]] || venv=$PWD/$venv
  [[ -z $venv || $dry_run || -x $venv/bin/jaxplan ]] ||
    fail "$venv has no bin/jaxplan. Install jaxplan there, or drop --venv."
}

# Installs the checkout and what it needs unless the user gave a $venv, and gets the data.
prepare_cuda_host() {
  if [[ -z $venv ]]; then
    venv=$root/.cache/venv-cuda
    run "$root/launch/install.sh" "cuda$extras" "$venv"
    [[ -z $programs ]] || run "$root/launch/programs.sh" "$venv/bin/python" "$programs"
  fi
  [[ -z ${data[*]} ]] || PATH=$venv/bin:$PATH run "$root/launch/data.sh" "${data[@]}"
}

# build_image EXTRA IMAGE [OPTION...]
build_image() {
  local python=3.12
  [[ $1 != tpu ]] || python=3.11 # Only its JAX has compiled our kernels for TPUs.
  run docker build "${@:3}" "--build-arg=EXTRA=$1$extras" "--build-arg=PROGRAMS=$programs" \
    "--build-arg=PYTHON=$python" "--file=$root/launch/Dockerfile" "--tag=$2" "$root"
}

say_passed() {
  [[ -z ${passed[*]} ]] || say "Passing on these variables: ${passed[*]}"
}
