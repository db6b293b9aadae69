# Every target sets up what it needs in a local virtual environment.
DATASET ?= digits
ARGS ?=
PYTHON ?= python3
VENV ?= .venv

export DATASET
export ORT_DISABLE_TELEMETRY := 1

BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
PYTEST := $(RUN) MAKEFLAGS= OMP_NUM_THREADS=1 pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

BENCHMARKS := $(foreach set,mnist fmnist birdsong sival,$(set)-r1 $(set)-r2 $(set)-r3)
CRC := crc-row crc-sbn crc-kmeans crc-sift
PAPER_METHODS := promipl-paper promipl-paper:entropy-weight=0 promipl-paper:reconstruction-weight=0 promipl \
	elimipl demipl miplgp $(foreach method,proden rc lws cavl pl-aggd,$(method)-mean $(method)-maxmin)

.PHONY: install demo train test test-quick test-slow lint docs pictures test-gpu gpu-report bench reproduce asan sanitize

install: $(VENV)/train.installed

demo: install
	$(RUN) mipl-train digits
	$(RUN) mipl-export model.pt
	$(RUN) mipl-infer bags.npz -o predictions.csv
	@echo; head -6 predictions.csv | awk -F, '{ printf NR == 1 ? "%-10s %-6s %s\n" : "%-10s %-6s %.3f\n", $$1, $$2, $$3 }'
	@echo; echo "predictions.csv has every bag. Next: source $(VENV)/bin/activate, and follow docs/tutorial.md."

train: install
	$(RUN) mipl-train "$$DATASET" $(ARGS)

reproduce: install
	$(RUN) mipl-eval $(BENCHMARKS) $(CRC) $(addprefix --method ,$(PAPER_METHODS)) --out results/paper $(ARGS)

test: lint test-quick

test-quick: $(VENV)/dev.installed
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/dev.installed
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/dev.installed
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

docs: $(VENV)/dev.installed
	$(RUN) mkdocs build --quiet --strict

pictures: $(VENV)/dev.installed
	$(RUN) python docs/pictures.py

test-gpu: $(VENV)/dev.installed
	$(RUN) pytest -q -m gpu --require-gpu $(ARGS)

# Installs nothing, so it runs with no network: it takes $(VENV) if there is one, and else the Python on the PATH.
gpu-report:
	$(RUN) $(if $(wildcard $(BIN)/python),python,$(PYTHON)) -m benchmarks.gpu_report $(ARGS)

bench: $(VENV)/dev.installed
	$(RUN) python -m benchmarks $(ARGS)

# -S keeps the editable install's import hook away, so that the instrumented build is the one imported.
asan: $(VENV)/dev.installed
	$(RUN) MIPL_CUDA=OFF python -m pip install -q --no-build-isolation --no-deps --upgrade --target build/asan/site \
		-C build-dir=build/asan/cmake -C cmake.build-type=RelWithDebInfo -C cmake.define.MIPL_SANITIZE=ON .
	$(RUN) MIPL_SANITIZE=ON ASAN_OPTIONS=detect_leaks=0 \
		PYTHONPATH="$(CURDIR)/build/asan/site:$$($(BIN)/python -c 'import site; print(*site.getsitepackages())')" \
		LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
		python -S -m pytest -q --capture=sys -m "not gpu" tests/cpp_ext \
		tests/training/methods/test_fused_step.py tests/training/steps/test_noise.py $(ARGS)

sanitize: $(VENV)/dev.installed
	$(RUN) python -m benchmarks.gpu_report --only memcheck racecheck --seconds 3600 $(ARGS)

include $(wildcard make/*.mk)
