PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo dev test lint format

demo: $(VENV)/.installed
	$(BIN)/routetune demo

# Editors, mypy and import-linter cannot follow setuptools' package-dir. This lays the package out
# as it is imported, in links, and puts that on the environment's path.
dev: $(VENV)/.installed-dev
	$(BIN)/python .ci/link_package.py

# The tests start many processes, which would each compile the source where bytecode is not written.
test: dev
	$(BIN)/python -m compileall -q configs routes evaluators storage tuner
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: dev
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
	@# The tests want only the Triton server in this wheel, whose Python package needs NumPy 1.
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/triton \
		"nvidia-pytriton==0.7.0; sys_platform == 'linux' and platform_machine == 'x86_64'"
	touch $@ $(VENV)/.installed
