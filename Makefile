# Short names for the CMake presets. Each target first installs what it needs.

FASHION := /usr/share/datasets/fashion-mnist

.PHONY: build demo test test-large gpu-bundle sanitize lint format clean

build:
	@scripts/install-packages.sh build
	cmake --preset release
	cmake --build --preset release --target kvtrain

demo: build
	build/release/bin/kvtrain train --model mlp --workers 2 --servers 2 --compression 2bit-auto \
	  --train $(FASHION)/train-images-idx3-ubyte.gz --valid $(FASHION)/t10k-images-idx3-ubyte.gz \
	  --job-dir build/demo --overwrite

test: build
	cmake --build --preset release
	ctest --preset release

test-large: build
	cmake --build --preset release --target large_tests
	ctest --preset large

gpu-bundle: build
	cmake --build --preset release --target unit_tests threaded_tests device_codecs
	scripts/gpu-bundle/pack.sh

sanitize:
	@scripts/install-packages.sh build check
	cmake --preset asan
	cmake --build --preset asan
	ctest --preset asan
	cmake --preset tsan
	cmake --build --preset tsan
	ctest --preset tsan

lint: build
	@scripts/install-packages.sh check
	scripts/lint.sh

format:
	@scripts/install-packages.sh check
	scripts/lint.sh --format

clean:
	rm -rf build
