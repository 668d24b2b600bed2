PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench lint schemas docs constraints

install: .venv/.dev .venv/.loops

demo: .venv/.run .venv/.loops
	$(BIN)/streamrec demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

bench: install
	$(BIN)/python -m benchmarks.speed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python -m schemas.json_schemas

docs: install
	$(BIN)/python -m docs.generate

constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python $(BIN)/python \
		--extra avro --extra s3 pyproject.toml > constraints.txt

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
