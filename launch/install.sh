#!/usr/bin/env bash
# install.sh EXTRA[,EXTRA]... VENV installs this checkout in VENV, unless that is up to date.
set -euo pipefail
extra=$1 venv=$2
cd "$(dirname "$0")/.."

wanted="$PWD $extra $(cat pyproject.toml constraints.txt launch/constraints.txt | cksum)"
[[ $(cat "$venv/.installed" 2>/dev/null) != "$wanted" ]] || exit 0

make_venv() {
  local python best=3.11
  [[ $extra != *cuda* ]] || best=3.12 # Its JAX is faster on a GPU.
  # Debian and Ubuntu ship a Python without ensurepip, which can't make an environment.
  local suitable='import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
  for python in "python$best" python3.12 python3.13 python3.11 python3; do
    if "$python" -c "$suitable" 2>/dev/null; then
      "$python" -m venv --clear "$venv"
      return
    fi
  done
  echo "There is no Python 3.11 or newer with venv here, so uv will fetch one." >&2
  PATH=$PATH:$PWD/.cache/uv/bin
  if ! command -v uv >/dev/null && ! python3 -m pip install --quiet --target .cache/uv uv; then
    echo "Can't install uv. Install it or Python 3.11, and run the command again." >&2
    exit 2
  fi
  rm -rf "$venv"
  uv venv --quiet --seed --python "$best" "$venv"
}

echo "Installing jaxplan${extra:+[$extra]} in $venv." >&2
[[ -x $venv/bin/pip ]] || make_venv
"$venv/bin/pip" install --quiet --constraint constraints.txt --constraint launch/constraints.txt \
  --editable ".${extra:+[$extra]}"
printf '%s\n' "$wanted" >"$venv/.installed"
