# Every target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := setup.py $(shell find simdfrag csrc -name '*.py' -o -name '*.[ch]')

.PHONY: demo test test-cross test-slow lint build clean

demo: $(VENV)/built
	$(BIN)/simdfrag demo $(if $(WEIGHTS),--weights "$(WEIGHTS)")

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -n auto $(ARGS)

test-cross: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -n auto -m cross $(ARGS)

test-slow: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -m slow $(ARGS)

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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

$(VENV)/built: $(SOURCES) | $(VENV)/installed
	@$(MAKE) --no-print-directory build

$(VENV)/extra-%: $(VENV)/installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	@touch $@
