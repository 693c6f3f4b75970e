PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup run demo lint test integration bench docs lock

setup: $(READY)

$(READY): requirements.lock pyproject.toml guard/pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Spanward needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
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

test: $(READY)
	@# Where Python is told to cache no bytecode, each of the tests' many processes would compile the source again.
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal $(ARGS)

integration: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadgroup tests/integration $(ARGS)

bench: $(READY)
	for name in versus latency scrubbing guard console; do $(BIN)/python -m bench.$$name || exit; done

# Run it after changing a setting.
docs: $(READY)
	$(BIN)/python -m tools.reference

# Needs uv. Run it after changing the dependencies in a pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml guard/pyproject.toml --output-file requirements.lock
