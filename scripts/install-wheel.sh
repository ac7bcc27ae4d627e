#!/usr/bin/env bash
# Installs the wheel that `make wheel` left in dist/ into a new virtual environment.
set -euo pipefail

if [[ $# -lt 1 ]]; then
  echo "usage: $0 FOLDER [EXTRAS]" >&2
  exit 2
fi
wheels=("$(dirname "$0")"/../dist/kvtrain-*.whl)
python3 -m venv "$1"
"$1/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir "${wheels[0]}${2:+[$2]}"
"$1/bin/kvtrain" --version
