VENV := .venv
BIN := $(VENV)/bin
# Each of these installs more than the one before.
SERVING := $(VENV)/.serving
GUARDED := $(VENV)/.guarded
READY := $(VENV)/.ready
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check

# An environment keeps its Python until PYTHON names another, and is then made again.
identify = $(shell $(1) -c 'import sys; print(sys.base_prefix, sys.version_info[:2])' 2>/dev/null)
INSTALLED := $(and $(wildcard $(BIN)/pip),$(call identify,$(BIN)/python))
PYTHON ?= $(if $(INSTALLED),$(BIN)/python,python3)
ifneq ($(INSTALLED),$(call identify,$(PYTHON)))
CREATE := $(PYTHON) -m venv --clear $(VENV)
.PHONY: $(SERVING)
endif

.PHONY: setup run demo lint test integration bench docs lock

setup: $(READY)

$(SERVING): serving.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Spanward needs Python 3.11 to 3.14, and this is %d.%d. Name another: make PYTHON=python3.14" % sys.version_info[:2] or 0)'
	$(CREATE)
	$(INSTALL) --no-deps --no-compile --requirement serving.lock
	$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

$(GUARDED): $(SERVING) requirements.lock guard/pyproject.toml
	$(INSTALL) --no-compile --no-build-isolation --constraint requirements.lock --editable guard
	@touch $@

$(READY): $(GUARDED)
	$(INSTALL) --no-deps --requirement requirements.lock
	@$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib || true
	@touch $@

# Python compiles each module when it is first imported. Unless it may cache that, it would do so at every start.
run demo test integration bench: export PYTHONDONTWRITEBYTECODE :=

run: $(SERVING)
	@$(BIN)/spanward serve $(ARGS)

demo: $(GUARDED)
	@$(BIN)/python examples/demo.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# These need only Python, but would take `make test` past three minutes.
SLOW := $(addprefix tests/,console/test_sign_in.py gateway/test_eviction.py gateway/test_long_runs.py \
	gateway/test_reserve.py guard/harness/test_draft.py guard/test_push_back.py guard/test_recovery.py scaling/test_pools.py)

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses 3 --dist worksteal $(addprefix --ignore=,$(SLOW)) $(ARGS)

integration: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadgroup tests/integration $(SLOW) $(ARGS)

bench: $(READY)
	for name in versus latency inputs proxy scrubbing guard console; do $(BIN)/python -m bench.$$name || exit; done

# Run it after changing a setting.
docs: $(READY)
	$(BIN)/python -m tools.reference

# Needs uv. Run it after changing the dependencies in a pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml guard/pyproject.toml --output-file requirements.lock
	@# Presidio asks for spaCy and NumPy, which the parts of it that the scrubber loads do without.
	printf 'spacy\nthinc\npreshed\nnumpy\n' | uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--constraint requirements.lock --excludes /dev/stdin --group run pyproject.toml --output-file serving.lock
