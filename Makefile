PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(PYTHON_VERSION)
UV_VERSION := 0.14.1
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/firemlops
TOOLS := $(CACHE)/uv-$(UV_VERSION)
UV := $(TOOLS)/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed-$(PYTHON_VERSION)

.PHONY: setup demo check lint test test-schedule test-fleet test-faults lock bench

setup: $(INSTALLED)

# The stamp names the Python version, so a .venv of another version is never taken as installed.
$(INSTALLED): pyproject.toml requirements.lock $(BIN)/python | $(UV)
	@$(BIN)/python --version 2>/dev/null | grep -qF ' $(PYTHON_VERSION).' || { \
		python=$$($(UV) python find --system --no-project $(PYTHON) 2>/dev/null || \
			$(TOOLS)/bin/python scripts/install_python.py $(PYTHON_VERSION) $(CACHE)/python-$(PYTHON_VERSION)) && \
		$(UV) venv --quiet --clear --python "$$python" .venv; }
	@echo "Installing firemlops and its libraries into .venv (about 7 GB)" >&2
	@$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	@touch $@

$(BIN)/python: ;

# Any python3 can run these two, which then find or download the project's Python.
$(UV):
	@python3 -m venv --clear $(TOOLS)
	@$(TOOLS)/bin/python -m pip install --quiet uv==$(UV_VERSION) $(shell grep '^py-rattler==' requirements.lock)

demo: setup
	@$(BIN)/firemlops demo

# Idle OpenMP threads would spin, and slow the other process's training tenfold.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

check: lint
	$(PYTEST) --quiet -m "not server and not slow"

test: setup
	$(PYTEST)

test-schedule test-fleet test-faults: test-%: setup
	$(BIN)/python -m pytest tests/slow/test_$*.py --verbose --durations=0 --durations-min=5 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# make lock [ARGS=--upgrade]
lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) $(ARGS) \
		--no-annotate --no-header --output-file requirements.lock

# docs/benchmarks.md describes each. `$(BENCH) NAME --help` lists what ARGS can hold.
BENCH = $(BIN)/python -m benchmarks

bench: setup
	$(BENCH) speed $(MODEL) $(IMAGES) $(if $(DATA),--data $(DATA)) $(ARGS)
bench-accuracy: setup
	$(BENCH) accuracy $(DATA) $(ARGS)
bench-active: setup
	$(BENCH) review_selection $(DATA) $(ARGS)
bench-decoding: setup
	$(BENCH) decoding $(MODEL) $(DATA) $(ARGS)
bench-gate: setup
	$(BENCH) gate $(DATA) $(ARGS)
bench-grouping: setup
	$(BENCH) grouping $(FRAMES) $(COPIES) $(DATA)
bench-import: setup
	$(BENCH) dataset_import $(DATA) $(VOC) $(ARGS)
bench-loader: setup
	$(BENCH) loader_workers $(DATA) $(ARGS)
bench-models: setup
	$(BENCH) detectors $(DATA) $(ARGS)
bench-pool: setup
	$(BENCH) review_pool $(MODEL) $(DATA) $(ARGS)
bench-scale: setup
	$(BENCH) scale $(DATA) $(ARGS)
bench-site: setup
	$(BENCH) new_site $(WORKSPACE) $(LABELLED) $(FRAMES) $(VIEWS)
bench-training: setup
	$(BENCH) nights $(DATA)
	$(BENCH) peer_training $(DATA) $(ARGS)
bench-versions: setup
	$(BENCH) registry_versions $(WORKSPACE) $(ARGS)
