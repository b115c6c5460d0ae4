PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
MONTHLY := data/monthly/tasks.csv --log data/monthly/traces --prices data/prices.csv

.PHONY: run test app lab lint bench notebooks lock

run: .venv/.synced
	$(BIN)/loopcalc gates data/tasks.csv
	$(BIN)/loopcalc plan data/paired/tasks.csv --log data/paired/log.csv --prices data/prices.csv --detail
	$(BIN)/loopcalc report data/tasks.csv --out reports/sample
	$(BIN)/loopcalc report $(MONTHLY) --month 2026-10 --out reports/2026-10
	$(BIN)/loopcalc report $(MONTHLY) --month 2026-11 --out reports/2026-11 --previous reports/2026-10/report.json

test: .venv/.synced
	$(BIN)/pytest --nbval --nbval-current-env

app: .venv/.synced
	$(BIN)/loopcalc app . $(OPTIONS)

lab: .venv/.synced
	$(BIN)/loopcalc lab . $(OPTIONS)

lint: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.synced
	$(BIN)/python -m benchmarks $(ONLY)

# Stores fresh outputs in the notebooks, for nbval to compare against.
notebooks: .venv/.synced
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		--ExecutePreprocessor.store_widget_state=False notebooks/*.ipynb

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		pyproject.toml --group dev --output-file requirements.lock

.venv/.synced: pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --requirements requirements.lock --editable .
	$(BIN)/python -m compileall -q loopcalc
	touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
