PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The tests start Python many times, which is slower where it may not keep its bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses 8

.PHONY: install demo test test-all drills lint docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fairsweep needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
# The tests' reference for thresholds. It runs on NumPy 2, but its own pins would install NumPy 1.
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt --no-deps bob.measure
	touch $@

demo: install
	$(BIN)/python -m orchestrator.sweep ablation.yaml

test: install
	$(PYTEST) -m 'not slow and not drill'

test-all: install
	$(PYTEST) -m 'not drill'

# One at a time, since each starts a cluster.
drills: install
	$(PYTEST) -n 0 -m drill tests/drills

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/write_components.py
	$(BIN)/python docs/write_keys.py
