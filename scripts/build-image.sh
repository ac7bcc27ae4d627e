#!/usr/bin/env bash
# build-image.sh EXTRAS builds deploy/Dockerfile with the wheels of `make manylinux`, and with no
# daemon and no registry. The image is left in buildah's store, and in dist/kvtrain-image.tar.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ $EUID -eq 0 ]] || exec sudo scripts/build-image.sh "$@"

wheels=(dist/manylinux/*.whl)
tag=kvtrain:$(cut -d - -f 2 <<<"${wheels[0]}")
scratch=$(mktemp -d)
base=$(buildah from scratch)
trap 'buildah rm "$base" >/dev/null; rm -r "$scratch"' EXIT

# Like debian:12-slim, the base has no manuals and no translations. The hook spares it Perl.
mmdebstrap --quiet --variant=minbase --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook="rm \$1/etc/hostname \$1/etc/resolv.conf" bookworm "$scratch/base.tar"
buildah add --quiet "$base" "$scratch/base.tar" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet "$base" kvtrain-base

# During the build, pip trusts the authorities that this host does, such as a proxy's.
buildah build --isolation=chroot --pull-never --file deploy/Dockerfile --tag "$tag" \
  --build-arg DEBIAN=localhost/kvtrain-base --build-context wheels=dist/manylinux \
  --volume /etc/ssl/certs:/run/certs:ro --build-arg PIP_CERT=/run/certs/ca-certificates.crt \
  --build-arg FLAVOR=cpu --build-arg EXTRAS="$1" .
rm -f dist/kvtrain-image.tar
buildah push --quiet "$tag" "oci-archive:dist/kvtrain-image.tar:$tag"
du --apparent-size --si dist/kvtrain-image.tar
