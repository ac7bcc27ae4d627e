#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages of the named groups, if any is missing:
#   build   to build, demonstrate and test kvtrain
#   browser for the test of report.html
#   check   for the sanitizers, fuzzers and linters
#   run     to install the wheel, and run the demonstration with it
#   cluster for the tests on several hosts
#   image   to build the container image
#   oldest  for the test of the wheels on glibc 2.28
#   bench   for the comparison with other systems
set -euo pipefail

packages=()
for group in "$@"; do
  case "$group" in
    build)
      packages+=(
        g++ make cmake ninja-build ccache pkg-config
        libzmq3-dev cppzmq-dev libprotobuf-dev protobuf-compiler libabsl-dev libgflags-dev
        libgoogle-glog-dev libhwy-dev libopenblas-openmp-dev libdnnl-dev libxxhash-dev zlib1g-dev
        nlohmann-json3-dev libgtest-dev libgmock-dev libbenchmark-dev dataset-fashion-mnist
        libcsv-dev libsodium-dev libssl-dev libutf8proc-dev prometheus-cpp-dev libboost-dev
        libsimdjson-dev librocksdb-dev libzstd-dev python3-dev python3-venv dict-foldoc
      )
      ;;
    browser) packages+=(chromium chromium-driver) ;;
    check) packages+=(clang clang-format clang-tidy libclang-rt-dev shellcheck git) ;;
    run) packages+=(ca-certificates python3-venv dataset-fashion-mnist) ;;
    image) packages+=(buildah debian-archive-keyring mmdebstrap) ;;
    oldest) packages+=(bash-static) ;;
    bench) packages+=(iproute2 wrk) ;;
    cluster)
      packages+=(
        iproute2 nftables procps openssh-client openssh-server openssl rsync
        munge slurm-client slurmctld slurmd openmpi-bin prometheus qemu-system-x86
      )
      ;;
    *)
      echo "usage: $0 [build] [browser] [check] [run] [cluster] [image] [oldest] [bench]" >&2
      exit 2
      ;;
  esac
done

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu; install your system's equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  state=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed* ]] || missing+=("$package")
done
[[ ${#missing[@]} -gt 0 ]] || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
[[ $EUID -eq 0 ]] || apt=(sudo "${apt[@]}")
echo "Installing ${missing[*]}"
"${apt[@]}" update
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
