PYTHON ?= python3
NEWER_PYTHON ?= python3.12
VENV ?= .venv
NEWEST := $(VENV)-newest
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# pip compiles nothing, so without Python's cache each process would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart install install-tests install-newest test test-quick test-slow test-newest lint format

quickstart: install
	$(BIN)/jaxplan run quickstart --workdir runs/quickstart

install: $(VENV)/.installed

install-tests: $(VENV)/.installed-dev

install-newest: $(NEWEST)/.installed

test: install-tests lint
	$(PYTEST) -m 'not slow'

test-quick: install-tests
	$(PYTEST) -m quick --durations 5

test-slow: install-tests
	$(PYTEST) -m slow

test-newest: install-newest
	$(NEWEST)/bin/pytest --numprocesses 2 --dist loadfile tests/model/test_attention.py \
		tests/model/test_triton.py tests/inference/test_paged_attention.py \
		tests/inference/test_engine.py tests/train/test_step.py tests/train/test_spreading.py \
		tests/train/test_unrolled.py \
		tests/model/test_parts.py::test_tritons_ragged_product_and_its_gradients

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

$(NEWEST)/.installed: pyproject.toml constraints.txt constraints-newest.txt
	$(NEWER_PYTHON) -m venv $(NEWEST)
	grep -Ev '^(jax|jaxlib|flax)==' constraints.txt | cat - constraints-newest.txt > $(NEWEST)/constraints.txt
	$(NEWEST)/bin/python -m pip install --quiet --no-compile --constraint $(NEWEST)/constraints.txt \
		--editable . jax-triton hypothesis pytest pytest-xdist
	touch $@

ifdef JAXPLAN_TEST_DATA
install-tests: $(VENV)/.installed-alfworld
endif
