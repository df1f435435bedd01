PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: test lint docs demo bench bytecode

# pip with a pinned torch takes a small wheel where there is one; a range takes several GB.
$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# One thread a worker: more would only fight over the cores.
test: lint lint-examples docs bytecode
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --strict

# As installing a wheel does: with PYTHONDONTWRITEBYTECODE, each process would compile it all.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

bench: bytecode

demo: bytecode
	$(BIN)/python examples/demo.py

include $(wildcard make/*.mk)
