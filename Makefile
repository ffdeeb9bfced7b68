PYTHON ?= python3
BIN := .venv/bin
DATA ?= data
# Idle BLAS threads spin, and take the cores from the tests.
export OPENBLAS_NUM_THREADS := 1

.PHONY: demo lint check test lowest kafka bench

demo: .venv/.base
	$(BIN)/fraudband demo

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	TEST_WITHOUT_SERVERS=1 $(BIN)/pytest -m "not slow" -n 2 --quiet -rf

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

lowest: .venv/.test
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable '.[test]'
	.venv/lowest/bin/pytest -n 2

kafka:
	$(PYTHON) tools/broker.py

bench: .venv/.bench
	$(BIN)/python -m bench.stream $(DATA)

.venv/.base: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: .venv/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
