#!/usr/bin/env bash
# Runs the cluster tests, with pytest's arguments, in namespaces of their own: they can reach no
# other host, and all that they start ends with them. `make test-cluster` installs what they need.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} != --inside ]]; then
  [[ $EUID -eq 0 ]] || exec sudo tests/cluster/run.sh "$@"
  exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc \
    tests/cluster/run.sh --inside "$@"
fi
shift

mount -t tmpfs -o mode=755 tmpfs /run
# Process 1 stays a shell, which reaps orphans.
env -i --default-signal=INT HOME=/run LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 KVTRAIN_TEST_NAMESPACES=1 \
  PATH="/run/bin:/usr/sbin:/usr/bin:$PWD/build/cluster/tools/bin:$PWD/build/cluster/venv/bin" \
  pytest -o testpaths=tests/cluster -o pythonpath='tests/support tests/cluster' \
  --basetemp=/run/tests -p no:cacheprovider "$@" &
wait $!
