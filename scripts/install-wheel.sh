#!/usr/bin/env bash
# Makes a virtual environment, and installs the one of kvtrain's wheels that suits its Python.
# They are in the folder WHEELS, by default dist/.
set -euo pipefail

if [[ $# -lt 1 ]]; then
  echo "usage: $0 FOLDER [EXTRAS [WHEELS]]" >&2
  exit 2
fi
python3 -m venv "$1"
install=("$1/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir)
# Without an index first, so that no other package of the name can be taken.
"${install[@]}" --no-index --no-deps --find-links "${3:-$(dirname "$0")/../dist}" kvtrain
"${install[@]}" "kvtrain${2:+[$2]}"
"$1/bin/kvtrain" --version
