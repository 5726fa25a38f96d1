PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# pip compiles nothing, so without Python's cache each process would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart install install-tests test test-quick test-slow lint format

quickstart: install
	$(BIN)/jaxplan run quickstart --workdir runs/quickstart

install: $(VENV)/.installed

install-tests: $(VENV)/.installed-dev

test: install-tests lint
	$(PYTEST) -m 'not slow'

test-quick: install-tests
	$(PYTEST) -m quick --durations 5

test-slow: install-tests
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python docs/make_config_reference.py > docs/reference/config.md

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxplan needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# The tests use only trl's chat templates and OpenEnv's core, so those come without dependencies.
$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --constraint constraints.txt trl openenv
	touch $@

# Only the tests on real data need spaCy and the official ALFWorld engine, which is slow to build.
$(VENV)/.installed-alfworld: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[alfworld,webshop]'
	touch $@

ifdef JAXPLAN_TEST_DATA
install-tests: $(VENV)/.installed-alfworld
endif
