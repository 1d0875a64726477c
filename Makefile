# Every target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA_TOOLS ?= $(VENV)/cuda-tools
SOURCES := setup.py $(shell find simdfrag csrc -name '*.py' -o -name '*.[ch]' -o -name '*.cu')

.PHONY: demo test test-integration test-install test-sanitized test-cross test-arm test-sass cuda-table test-slow bench gpu lint generated build clean

demo: $(VENV)/built
	$(BIN)/simdfrag demo $(if $(WEIGHTS),--weights "$(WEIGHTS)")

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -n auto $(ARGS)

# All that needs PyTorch, JAX, Dask or a model, and the types and sizes that `make test` leaves out.
test-integration: $(VENV)/built $(VENV)/extra-integration
	$(BIN)/pytest -n auto -m integration $(ARGS)

# One at a time, since each build uses every core.
test-install: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -m install $(ARGS)

test-sanitized: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python tests/sanitized/run.py -n auto $(ARGS)

test-cross: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -n auto -m cross $(ARGS)

test-arm: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python tests/cross/run_on_arm.py -n auto $(ARGS)

test-sass: $(VENV)/built $(VENV)/extra-test $(CUDA_TOOLS)/bin/nvdisasm
	PATH="$(abspath $(CUDA_TOOLS))/bin:$$PATH" $(BIN)/pytest -n auto -m "sass and not slow" $(ARGS)

cuda-table: $(VENV)/built $(VENV)/extra-test $(CUDA_TOOLS)/bin/nvdisasm
	PATH="$(abspath $(CUDA_TOOLS))/bin:$$PATH" $(BIN)/python -m tools.generate_cuda_table

test-slow: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -m slow $(ARGS)

bench: $(VENV)/built $(VENV)/extra-bench
	$(BIN)/python benchmarks/peers.py $(ARGS)

# This one installs nothing, so that it works offline.
gpu:
	$(PYTHON) benchmarks/gpu.py $(ARGS)

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_imports.py

generated: $(VENV)/built $(VENV)/extra-lint
	$(BIN)/python tools/generate_ops.py
	$(BIN)/python tools/generate_stub.py
	$(BIN)/python tools/list_public_api.py
	$(BIN)/python tools/generate_macro_guards.py

build: $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $(VENV)/built

clean:
	rm -rf build simdfrag/_native.* $(VENV)/built

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip setuptools
	$(BIN)/pip install --quiet --editable '.[io]'
	@touch $@ $(VENV)/built

# A first install has just built it, which make does not notice.
$(VENV)/built: $(SOURCES) | $(VENV)/installed
	@[ -e $@ ] && [ -z "$$(find $(SOURCES) -newer $@)" ] || $(MAKE) --no-print-directory build

$(VENV)/extra-%: $(VENV)/installed
	@[ $* = lint ] || $(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	    echo "The $* tools need Python 3.11 or later. Remove $(VENV) and set PYTHON." >&2; exit 1; }
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	@touch $@

# Version 12 is the last that knows sm_60, and PyPI's nvdisasm cannot read that.
$(CUDA_TOOLS)/bin/nvdisasm: | $(VENV)/installed
	@command -v micromamba >/dev/null || { \
	    echo "Install micromamba, or set CUDA_TOOLS to the folder of a CUDA 12 toolkit." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(abspath $(CUDA_TOOLS))" --channel conda-forge \
	    'cuda-nvdisasm=12.*' 'cuda-nvcc-impl=12.*'
