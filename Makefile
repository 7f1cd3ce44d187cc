PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all test-nfs old-shell lint schemas docs catalog

demo: $(VENV)/has-shell
	$(BIN)/trajstore --store demo ingest examples/results --config examples/config
	$(BIN)/trajstore --store demo sql 'select run, step, reward, action, metrics from best_trials order by run'
	$(BIN)/trajstore --store demo report
	$(BIN)/trajstore --store demo report --html demo/report.html

# `make test` leaves out the slowest tests, to keep CI under ten minutes.
test: SELECTED = -m "not slow"
test test-all: $(VENV)/has-test
	@$(BIN)/python -m compileall -q trajstore  # Hundreds of test processes import it, perhaps with caching off.
	@$(BIN)/python -m trajstore.projection.catalog_file
	$(BIN)/pytest -n 2 --dist loadfile $(SELECTED)

# Two real NFS clients in User Mode Linux. See tests/nfs/with-nfs for what that needs.
test-nfs: $(VENV)/has-test catalog
	@$(BIN)/python -m compileall -q trajstore  # The guest cannot write here.
	NFS=3 tests/nfs/with-nfs $(BIN) tests/nfs/checks.py
	NFS=4 tests/nfs/with-nfs $(BIN) tests/nfs/checks.py

# The oldest DuckDB shell that is supported. Without it, its tests are skipped.
old-shell: $(VENV)/duckdb-1.5

$(VENV)/duckdb-1.5: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ "duckdb-cli==1.5.*"

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-shell
	$(BIN)/python docs/generate.py

catalog: $(VENV)/has-shell
	$(BIN)/python -m trajstore.projection.catalog_file

schemas: $(VENV)/has-shell
	$(BIN)/python schemas/generate.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trajstore needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# A marker per extra, so that it is installed again only when pyproject.toml changes.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
