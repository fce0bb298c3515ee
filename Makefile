PYTHON ?= python3
BIN := .venv/bin

.PHONY: figures test check lint lab bench studies

figures: .venv/installed
	$(BIN)/python notebooks/support.py

test: .venv/installed
	$(BIN)/pytest tests mmdode_lib notebooks --nbval-lax --nbval-current-env --nbval-cell-timeout=900

check: lint
	$(BIN)/pytest -q -m "not slow" tests mmdode_lib

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lab: .venv/installed
	$(BIN)/jupyter lab notebooks

bench: .venv/installed
	$(BIN)/pip install -q -c requirements.txt -e '.[bench]'
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.calls
	$(BIN)/python -m benchmarks.trials
	$(BIN)/python -m benchmarks.abrupt
	$(BIN)/python -m benchmarks.dosing scaling

studies: .venv/installed
	$(BIN)/python -m benchmarks.thesis
	$(BIN)/python -m benchmarks.zoo
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.dosing needless individuals
	$(BIN)/python -m benchmarks.open_problems

# torch goes first and alone, so that pip's own settings decide which build it is.
.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $$(grep '^torch==' requirements.txt)
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@
