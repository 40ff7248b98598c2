PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST := $(VENV)-newest
CORE := kernels tree_parts rules files fit distill evaluate sweep verify
PARALLEL := -n 2 --dist loadfile
# Tests spend their time compiling. The last flag is not in every jaxlib, and an unknown one is fatal.
LESS_LLVM := --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true
QUICK_COMPILE := XLA_FLAGS="$(LESS_LLVM) --xla_cpu_use_fusion_emitters=false"

.PHONY: demo test test-slow test-newest lint

demo: $(VENV)/.core
	$(BIN)/orcaid demo

test: $(VENV)/.dev lint
	$(QUICK_COMPILE) $(BIN)/pytest $(PARALLEL) -m "not slow"

test-slow: $(VENV)/.dev
	$(QUICK_COMPILE) $(BIN)/pytest $(PARALLEL) -m slow

test-newest:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable ".[test]"
	$(NEWEST)/bin/python -c "import jax; print('JAX', jax.__version__)"
	XLA_FLAGS="$(LESS_LLVM)" $(NEWEST)/bin/pytest $(PARALLEL) -m "not slow" $(CORE:%=tests/test_%.py)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
