PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
MONTHLY := data/monthly/tasks.csv --log data/monthly/traces --prices data/prices.csv
FROM_THE_WHEEL := tests/test_install.py tests/test_released.py tests/test_browser.py \
	tests/test_cli.py::test_a_users_own_notebook_runs_and_is_never_overwritten

.PHONY: run test wheel app lab lint bench notebooks lock

run: .venv/.synced
	$(BIN)/loopcalc gates data/tasks.csv
	$(BIN)/loopcalc plan data/paired/tasks.csv --log data/paired/log.csv --prices data/prices.csv --detail
	$(BIN)/loopcalc report data/tasks.csv --out reports/sample
	$(BIN)/loopcalc report $(MONTHLY) --month 2026-10 --out reports/2026-10
	$(BIN)/loopcalc report $(MONTHLY) --month 2026-11 --out reports/2026-11 --previous reports/2026-10/report.json

test: .venv/.synced
	$(BIN)/pytest --nbval --nbval-current-env

# The tests run in a copy that has no loopcalc/ to import.
wheel: | $(UV)
	rm -rf .wheel
	$(UV) build --quiet --wheel --out-dir .wheel/dist
	$(UV) venv --quiet --python $(PYTHON) .wheel/venv
	$(UV) pip install --quiet --python .wheel/venv --no-compile-bytecode --constraints requirements.lock \
		.wheel/dist/*.whl hypothesis playwright pytest
	bin="$$PWD/.wheel/venv/bin" && copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
		cp -R benchmarks data notebooks tests pyproject.toml "$$copy" && cd "$$copy" && \
		"$$bin/loopcalc" --help >/dev/null && LOOPCALC_WHEEL=1 "$$bin/pytest" -q $(FROM_THE_WHEEL)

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
	$(UV) pip compile --quiet --universal --upgrade --python-version 3.15 --no-annotate --no-header \
		pyproject.toml --group dev --output-file requirements.lock

.venv/.synced: pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --requirements requirements.lock --editable .
	$(BIN)/python -m compileall -q loopcalc
	touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
