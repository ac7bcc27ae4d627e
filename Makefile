# Short names for the CMake presets and the Python tools. Each target first installs what it needs.

FASHION := /usr/share/datasets/fashion-mnist
VENV := build/venv
PIP := $(VENV)/bin/pip --disable-pip-version-check
# The editable package and the wheel share a build, whose commands clang-tidy reads. It names the
# compiler as the presets do, so that ccache has most of it already.
PIP_BUILD := --no-build-isolation --no-deps -Cbuild-dir=build/python \
  -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON -Ccmake.define.CMAKE_CXX_COMPILER=$${CXX:-c++}
# NVIDIA's libraries and Arrow come from their own wheels, or from the host.
NOT_CARRIED := $(foreach library,libarrow* libparquet* libcu* libnccl* libnv*,--exclude '$(library)')
# Those of `make manylinux`. The wheel for 3.12 also suits later versions.
PYTHONS := 3.11 3.12
# Those of `make image`.
EXTRAS := parquet,s3

# Lets ccache match files across build folders and checkouts.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

.PHONY: build demo python wheel manylinux image docs test test-cluster test-manylinux test-image test-large test-sim-long bench bench-tables bench-elastic bench-gpt bench-follow gpu-bundle sanitize lint format clean

build: $(VENV)/arrow.installed
	@scripts/install-packages.sh build
	cmake --preset release
	cmake --build --preset release --target kvtrain

demo: build
	build/release/bin/kvtrain train --model mlp --workers 2 --servers 2 --compression 2bit-auto \
	  --train $(FASHION)/train-images-idx3-ubyte.gz --valid $(FASHION)/t10k-images-idx3-ubyte.gz \
	  --job-dir build/demo --overwrite

# Installs one of pyproject.toml's dependency groups.
$(VENV)/%.installed: pyproject.toml
	@scripts/install-packages.sh build
	python3 -m venv $(VENV)
	$(PIP) install --quiet 'pip>=25.1'
	$(PIP) install --quiet --group $*
	touch $@

python: $(VENV)/wheel.installed $(VENV)/check.installed
	@scripts/install-packages.sh build
	$(PIP) install --quiet $(PIP_BUILD) --editable .

wheel: $(VENV)/wheel.installed
	@scripts/install-packages.sh build
	rm -f build/unrepaired/*.whl dist/kvtrain-*.whl
	$(PIP) wheel --quiet $(PIP_BUILD) --wheel-dir build/unrepaired .
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" auditwheel repair $(NOT_CARRIED) --wheel-dir dist \
	  build/unrepaired/*.whl

build/manylinux/installed: scripts/manylinux/install.sh | $(VENV)/conda.installed
	@scripts/install-packages.sh build
	scripts/manylinux/install.sh
	touch $@

build/manylinux/python%/installed: pyproject.toml build/manylinux/installed
	$(VENV)/bin/python scripts/install_conda.py $(@D) python=$* pip
	$(@D)/bin/python -m pip install --quiet --root-user-action=ignore --group wheel
	touch $@

manylinux: $(VENV)/wheel.installed $(PYTHONS:%=build/manylinux/python%/installed)
	@scripts/install-packages.sh build
	rm -rf build/manylinux/unrepaired dist/manylinux
	for python in $(PYTHONS); do scripts/manylinux/build.sh $$python || exit; done
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" python scripts/manylinux/repair.py $(NOT_CARRIED) \
	  --wheel-dir dist/manylinux build/manylinux/unrepaired/*.whl

image: manylinux
	@scripts/install-packages.sh image
	scripts/build-image.sh $(EXTRAS)

docs: $(VENV)/check.installed
	$(VENV)/bin/python scripts/api_reference.py

# Installs the S3 server that the tests start.
build/seaweedfs/bin/weed: scripts/install_conda.py | $(VENV)/conda.installed
	$(VENV)/bin/python scripts/install_conda.py build/seaweedfs seaweedfs=4.18
	touch $@

# Other projects' clients of `kvtrain serve`. KServe needs an older protobuf than the other tests.
build/clients-venv/installed: pyproject.toml | $(VENV)/arrow.installed
	python3 -m venv --without-pip $(@D)
	$(PIP) --python $(@D)/bin/python install --quiet --group clients
	touch $@

test: build python wheel build/seaweedfs/bin/weed build/clients-venv/installed
	@scripts/install-packages.sh browser
	cmake --build --preset release
	ctest --preset release
	$(VENV)/bin/pytest

test-cluster: build python wheel build/seaweedfs/bin/weed
	tests/cluster/install.sh
	cmake --build --preset release --target counting_worker
	rm -rf build/image
	scripts/install-wheel.sh build/image parquet,s3
	tests/cluster/run.sh

test-manylinux: manylinux $(VENV)/check.installed build/seaweedfs/bin/weed
	@scripts/install-packages.sh oldest
	tests/cluster/install.sh
	tests/release/manylinux.sh $(PYTHONS)

test-image: image build/seaweedfs/bin/weed
	tests/cluster/install.sh
	tests/cluster/run.sh tests/release/test_container.py

test-large: build
	cmake --build --preset release --target large_tests
	ctest --preset large

test-sim-long: build
	cmake --build --preset release --target sim_tests
	tests/sim/long_run.sh

bench: build python wheel $(VENV)/bench.installed bench-tables
	benchmarks/peers/run.sh

# CatBoost's own 1,000 trees would take an hour on the 5 million rows.
bench-tables: build $(VENV)/check.installed $(VENV)/tables.installed
	cmake --build --preset release --target clicks
	$(VENV)/bin/python benchmarks/tables/quality.py
	$(VENV)/bin/python benchmarks/tables/readers.py
	$(VENV)/bin/python benchmarks/tables/race.py --iterations 50

bench-gpt: python $(VENV)/bench.installed
	rm -f build/gpt.jsonl
	$(VENV)/bin/python benchmarks/gpt/figures.py

bench-elastic: python
	$(VENV)/bin/python benchmarks/elastic/servers.py --replicas 2
	$(VENV)/bin/python benchmarks/elastic/servers.py --replicas 1
	$(VENV)/bin/python benchmarks/elastic/workers.py

bench-follow: build $(VENV)/bench.installed
	rm -rf build/follow
	$(VENV)/bin/python benchmarks/follow/freshness.py build/follow/freshness
	$(VENV)/bin/python benchmarks/follow/steady_load.py build/follow/steady-load
	$(VENV)/bin/python benchmarks/follow/drift.py build/follow/drift --plot docs/plots/drift.png
	$(VENV)/bin/python benchmarks/follow/optimizers.py build/follow/optimizers
	rm -rf build/follow

# BUNDLE_PYTHON is a second Python to build the package for. One of 3.12 or later fits all of those.
gpu-bundle: build wheel
	cmake --build --preset release --target unit_tests threaded_tests device_codecs
	rm -f build/bundle-wheel/*.whl
	$(if $(BUNDLE_PYTHON),$(BUNDLE_PYTHON) -m pip wheel --quiet --no-deps -Cbuild-dir=build/bundle-wheel \
	  -Ccmake.define.CMAKE_CXX_COMPILER=$${CXX:-c++} --wheel-dir build/bundle-wheel .)
	scripts/gpu-bundle/pack.sh build/unrepaired/*.whl $(if $(BUNDLE_PYTHON),build/bundle-wheel/*.whl)

sanitize:
	@scripts/install-packages.sh build check
	cmake --preset asan
	cmake --build --preset asan
	ctest --preset asan
	cmake --preset tsan
	cmake --build --preset tsan
	ctest --preset tsan

lint: build python
	@scripts/install-packages.sh check
	scripts/lint.sh

format: $(VENV)/check.installed
	@scripts/install-packages.sh check
	scripts/lint.sh --format

clean:
	rm -rf build dist
