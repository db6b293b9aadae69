# libmipl, which needs only CMake and a C++20 compiler. docs/edge.md explains it.

EDGE ?= build/edge
EDGE_BUILD ?= build/libmipl
FUZZ_CASES ?= 200000
FUZZ_SEED ?= 1
EDGE_JOBS ?= $(shell nproc 2>/dev/null || echo 2)

# Python's packages supply a CMake only where the machine has none that is new enough.
HAS_CMAKE := $(shell cmake --version 2>/dev/null | head -1 | grep -E ' (3\.(2[4-9]|[3-9][0-9])|[4-9])\.')
NEEDS_CMAKE := $(if $(HAS_CMAKE),,$(VENV)/tools.installed)
CMAKE := $(if $(HAS_CMAKE),,$(RUN) )cmake

.PHONY: edge edge-peers fuzz

edge: $(NEEDS_CMAKE)
	$(CMAKE) -S "$(realpath cpp_ext)" -B "$(EDGE_BUILD)" -DMIPL_CUDA=$(or $(MIPL_CUDA),OFF) \
		-DMIPL_THREADS=$(or $(MIPL_THREADS),ON) -DCMAKE_INSTALL_LIBDIR=lib
	$(CMAKE) --build "$(EDGE_BUILD)" --parallel $(EDGE_JOBS)
	$(CMAKE) --install "$(EDGE_BUILD)" --prefix "$(abspath $(EDGE))" --strip

fuzz: $(NEEDS_CMAKE)
	$(CMAKE) -S cpp_ext -B build/fuzz -DMIPL_TESTS=ON -DMIPL_SANITIZE=ON -DCMAKE_BUILD_TYPE=None
	$(CMAKE) --build build/fuzz --parallel $(EDGE_JOBS) --target mipl_tests mipl_image_tests mipl_fuzz
	build/fuzz/tests/mipl_tests tests/fixtures/v2/*.mipl
	build/fuzz/tests/mipl_image_tests tests/fixtures/images/tile.ppm tests/fixtures/images/*.mipl
	build/fuzz/tests/mipl_fuzz $(FUZZ_SEED) $(FUZZ_CASES) tests/fixtures/v2/*.mipl tests/fixtures/images/*.mipl

# For `make bench`: ONNX Runtime's Python package has no C++ headers.
edge-peers:
	micromamba create -y -q -p "$(abspath build/onnxruntime)" -c conda-forge --override-channels "onnxruntime-cpp=*=*cpu*"
