PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check gpu-wheels

demo: .venv/.base
	$(BIN)/fastload demo

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 8

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With the Python at hand, whose torch matches the machine's driver.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py

# What gpu-check needs on a machine without a network.
gpu-wheels:
	$(PYTHON) benchmarks/gpu_check.py --download wheels

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --prefer-binary -e .
	touch $@

# The extras' own markers leave DALI and DGL out where they have no wheel.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --prefer-binary -e '.[dev,dali,dgl,s3,video]'
	touch $@ .venv/.base
