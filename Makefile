# Every target sets up what it needs in a local virtual environment.
DATASET ?= digits
ARGS ?=
PYTHON ?= python3
VENV ?= .venv

export DATASET
export ORT_DISABLE_TELEMETRY := 1

BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
GPU_EXTRAS := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo ,gpu,tensorrt)
BUILD_INPUTS := pyproject.toml cpp_ext/CMakeLists.txt $(shell find cpp_ext/csrc -type f)

BENCHMARKS := $(foreach set,mnist fmnist birdsong sival,$(set)-r1 $(set)-r2 $(set)-r3)
CRC := crc-row crc-sbn crc-kmeans crc-sift
PAPER_METHODS := promipl-paper promipl-paper:entropy-weight=0 promipl-paper:reconstruction-weight=0 promipl \
	elimipl demipl miplgp $(foreach method,proden rc lws cavl pl-aggd,$(method)-mean $(method)-maxmin)

.PHONY: install demo train test test-slow lint test-gpu bench reproduce asan sanitize

install: $(VENV)/train.installed

demo: install
	$(RUN) mipl-train digits
	$(RUN) mipl-export model.pt
	$(RUN) mipl-infer bags.npz

train: install
	$(RUN) mipl-train "$$DATASET" $(ARGS)

reproduce: install
	$(RUN) mipl-eval $(BENCHMARKS) $(CRC) $(addprefix --method ,$(PAPER_METHODS)) --out results/paper $(ARGS)

test: lint
	$(RUN) OMP_NUM_THREADS=1 pytest -q -n auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/dev.installed
	$(RUN) OMP_NUM_THREADS=1 pytest -q -n auto --maxprocesses 4 --dist loadfile -m slow $(ARGS)

lint: $(VENV)/dev.installed
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

test-gpu: $(VENV)/dev.installed
	$(RUN) pytest -q -m gpu --require-gpu $(ARGS)

bench: $(VENV)/dev.installed
	$(RUN) python -m benchmarks $(ARGS)

# -S keeps the editable install's import hook away, so that the instrumented build is the one imported.
asan: $(VENV)/dev.installed
	$(RUN) MIPL_CUDA=OFF python -m pip install -q --no-build-isolation --no-deps --upgrade --target build/asan/site \
		-C build-dir=build/asan/cmake -C cmake.build-type=RelWithDebInfo -C cmake.define.MIPL_SANITIZE=ON .
	$(RUN) MIPL_SANITIZE=ON ASAN_OPTIONS=detect_leaks=0 \
		PYTHONPATH="$(CURDIR)/build/asan/site:$$($(BIN)/python -c 'import site; print(*site.getsitepackages())')" \
		LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
		python -S -m pytest -q --capture=sys -m "not gpu" tests/cpp_ext $(ARGS)

sanitize: $(VENV)/dev.installed
	for tool in memcheck racecheck; do \
		$(RUN) PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
			--kernel-name kns=mipl --report-api-errors no --target-processes application-only \
			python -m pytest -q -m gpu --require-gpu tests/cpp_ext \
			-k "not graph and not many_bags and not order_of_threads" || exit 1; \
	done

$(VENV)/tools.installed:
	$(PYTHON) -m venv $(VENV)
	$(RUN) python -m pip install -q scikit-build-core nanobind cmake ninja
	touch $@

# Without build isolation the build folder stays valid, so a later install compiles only what changed. The
# dependencies follow in a step of their own, since TensorRT's come as source and need their own build tools.
$(VENV)/train.installed $(VENV)/dev.installed: $(VENV)/%.installed: $(VENV)/tools.installed $(BUILD_INPUTS)
	@echo "Installing promipl and compiling its kernels. The first time, this takes a few minutes."
	$(RUN) python -m pip install -q --no-build-isolation --no-deps -C build-dir=build/install -e .
	$(RUN) python -m pip install -q "promipl[$*,serve$(GPU_EXTRAS)]"
	$(RUN) python -m compileall -q cpp_ext/mipl_ext runtime training export
	touch $(VENV)/train.installed $@

include $(wildcard make/*.mk)
