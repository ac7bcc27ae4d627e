#!/usr/bin/env bash
# Prints kvtrain.yaml or jobset.yaml, whichever is named: the chart with its default values, and a
# secret that the user makes.
set -euo pipefail
cd "$(dirname "$0")"

name=${1:-kvtrain.yaml}
case $name in
  kvtrain.yaml) values=() ;;
  jobset.yaml) values=(--set jobSet.enabled=true --set jobSet.queueName=user-queue) ;;
  *)
    echo "usage: $0 [kvtrain.yaml | jobset.yaml]" >&2
    exit 2
    ;;
esac

cat <<HEADER
# Rendered from the Helm chart by render.sh. Set the image and the workers' command, and then:
#   openssl rand -hex 32 | kubectl create secret generic kvtrain --from-file=secret=/dev/stdin
#   kubectl apply -f $name
HEADER
helm template kvtrain ../helm/kvtrain --set secret.existing=kvtrain "${values[@]}" | grep -v '^ *$'
