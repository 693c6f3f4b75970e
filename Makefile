VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# An environment keeps its Python until PYTHON names another, and is then made again.
identify = $(shell $(1) -c 'import sys; print(sys.base_prefix, sys.version_info[:2])' 2>/dev/null)
INSTALLED := $(and $(wildcard $(BIN)/pip),$(call identify,$(BIN)/python))
PYTHON ?= $(if $(INSTALLED),$(BIN)/python,python3)
ifneq ($(INSTALLED),$(call identify,$(PYTHON)))
CREATE := $(PYTHON) -m venv --clear $(VENV)
.PHONY: $(READY)
endif

.PHONY: setup run demo lint test integration bench docs lock

setup: $(READY)

$(READY): requirements.lock pyproject.toml guard/pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Spanward needs Python 3.11 to 3.14, and this is %d.%d. Name another: make PYTHON=python3.14" % sys.version_info[:2] or 0)'
	$(CREATE)
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable . --editable guard
	@touch $@

run: $(READY)
	@$(BIN)/spanward serve $(ARGS)

demo: $(READY)
	@$(BIN)/python examples/demo.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: $(READY)
	@# Where Python is told to cache no bytecode, each of the tests' many processes would compile the source again.
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal $(ARGS)

integration: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadgroup tests/integration $(ARGS)

bench: $(READY)
	for name in versus latency inputs proxy scrubbing guard console; do $(BIN)/python -m bench.$$name || exit; done

# Run it after changing a setting.
docs: $(READY)
	$(BIN)/python -m tools.reference

# Needs uv. Run it after changing the dependencies in a pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml guard/pyproject.toml --output-file requirements.lock
