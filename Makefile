PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench lint schemas

install: .venv/.dev .venv/.loops

demo: .venv/.run .venv/.loops
	$(BIN)/streamrec demo

test: install
	$(BIN)/pytest

bench: install
	$(BIN)/python -m benchmarks.speed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python -m schemas.json_schemas

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamrec needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.run: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch .venv/.run $@

# numba's cache does not notice a change in a module that a compiled loop imports.
.venv/.loops: engine/features.py engine/loops.py $(wildcard engine/serving/*.py) | $(BIN)/uv
	find engine -name '*.nb[ic]' -delete
	touch $@
