#!/usr/bin/env bash
# Prints kvtrain.yaml: the chart with its default values, and a secret that the user makes.
set -euo pipefail
cd "$(dirname "$0")"

cat <<'HEADER'
# Rendered from the Helm chart by render.sh. Set the image and the workers' command, and then:
#   openssl rand -hex 32 | kubectl create secret generic kvtrain --from-file=secret=/dev/stdin
#   kubectl apply -f kvtrain.yaml
HEADER
helm template kvtrain ../helm/kvtrain --set secret.existing=kvtrain | grep -v '^$'
