PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LINT := PYTHONPATH=.view $(BIN)

.PHONY: demo test lint format

demo: $(VENV)/.installed
	$(BIN)/routetune demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

# mypy and import-linter cannot follow setuptools' package-dir, so they get a view made of links.
lint: $(VENV)/.installed-dev
	rm -rf .view && mkdir -p .view/routetune
	cp -Rs "$(CURDIR)"/tuner/. .view/routetune
	for package in storage evaluators routes configs; do cp -Rs "$(CURDIR)"/$$package .view/routetune; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(LINT)/lint-imports --no-cache

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	@# Again, because Ray has a `tune` command too, and the last to be installed keeps the name.
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@ $(VENV)/.installed
