PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
OLDEST := .venv/oldest
PYTEST := pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-all test-oldest bench lint schemas docs constraints

install: .venv/.dev .venv/.loops

demo: .venv/.run .venv/.loops
	$(BIN)/streamrec demo

# The tests start hundreds of processes, each of which would otherwise compile our source again.
test: SELECTED := -m "not slow"
test test-all: install
	$(BIN)/python -m compileall -q schemas engine stream_app streamrec
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) $(SELECTED)

test-oldest: | $(BIN)/uv
	$(BIN)/uv venv --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct \
		--extra avro --extra s3 pyproject.toml > $(OLDEST)/pins.txt
	$(BIN)/uv pip install --compile-bytecode --python $(OLDEST) -c $(OLDEST)/pins.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/loops $(OLDEST)/bin/$(PYTEST)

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
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "streamrec needs Python 3.14: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.run: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch .venv/.run $@

# The loops are compiled now, so that no process has to at its start.
.venv/.loops: $(wildcard engine/*.py engine/*/*.py schemas/*.py) .venv/.run
	$(BIN)/python -m engine.precompile
	touch $@
