#!/usr/bin/env bash
# programs.sh PYTHON [NEED[,NEED]...] installs what pip's extras can't: `java`, or a model of spaCy's.
set -euo pipefail
python=$1

install_java() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo --non-interactive)
  "${as_root[@]}" apt-get update --quiet=2 &&
    "${as_root[@]}" apt-get install --quiet=2 --yes --no-install-recommends default-jre-headless
}

IFS=, read -ra needs <<<"${2:-}"
for need in "${needs[@]}"; do
  if [[ $need != java ]]; then
    "$python" -m pip show --quiet "$need" 2>/dev/null || "$python" -m spacy download "$need"
  elif ! command -v java >/dev/null && ! install_java; then
    echo "This run needs Java, and apt-get can't install it here. Put java on the PATH." >&2
    exit 2
  fi
done
