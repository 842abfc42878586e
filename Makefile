PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test docs lint benchmark validate

demo: $(VENV)/.with-base
	$(BIN)/sojourn demo

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

docs: $(VENV)/.with-docs
	$(BIN)/python -m manual $(ONLY)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.with-benchmark
	$(BIN)/python -m benchmarks $(ONLY)

validate: $(VENV)/.with-base
	$(BIN)/python -m validation $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
