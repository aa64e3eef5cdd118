PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo dev dev-all test test-all lint format

demo: $(VENV)/.installed
	$(BIN)/routetune demo

# Editors, mypy and import-linter cannot follow setuptools' package-dir. This lays the package out
# as it is imported, in links, and puts that on the environment's path.
dev: $(VENV)/.installed-dev
	$(BIN)/python .ci/link_package.py

# What the slow tests need too. With PyTorch, that is several GB.
dev-all: dev $(VENV)/.installed-all

# The tests start many processes, which would each compile the source where bytecode is not written.
test: dev
	$(BIN)/python -m compileall -q configs routes evaluators storage tuner
	$(PYTEST) -m "not slow"

test-all: dev-all test
	$(PYTEST) -m slow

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
	$(PIP) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) -e '.[dev]'
	@# Again, because Ray has a `tune` command too, and the last to be installed keeps the name.
	$(PIP) --no-deps --no-build-isolation -e .
	touch $@ $(VENV)/.installed

$(VENV)/.installed-all: $(VENV)/.installed-dev
	$(PIP) -e '.[dev,kernels,torch]'
	@# The tests want only the Triton server in this wheel, whose Python package needs NumPy 1.
	$(PIP) --no-deps --upgrade --target $(VENV)/triton \
		"nvidia-pytriton==0.7.0; sys_platform == 'linux' and platform_machine == 'x86_64'"
	touch $@
