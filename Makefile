# Every target installs what it lacks: system packages through apt, uv into .tools, Python packages into .venv.

BIN := .venv/bin
UV := .tools/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable .
# The tests start hundreds of processes. Where Python may not write bytecode, each would compile all that it imports.
# By hash, because file times look different under a faked clock.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j0 --invalidation-mode checked-hash

DEMO_PACKAGES := unixodbc libsqliteodbc
DRIVER_PACKAGES := $(DEMO_PACKAGES) odbc-postgresql odbc-mariadb tdsodbc
TEST_PACKAGES := $(DRIVER_PACKAGES) postgresql mariadb-server mbpoll chromium sqlite3 mosquitto openssh-server vsftpd faketime systemd git java maven nodejs npm

.PHONY: bench help demo docs test test-slow test-fast test-faults test-maintenance test-interleavings test-audit test-cloud test-consumers test-drivers test-windows lint stubs wheel test-docker kit-windows kit-docker constraints
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-16s %s\n", $$1, $$2 }'

# Only a KAFKA on the command line counts: one left in the environment may name a production broker.
demo: .venv/demo.stamp ## Run a sample wind farm through an embedded broker, or KAFKA=host:port, into an embedded store
	@scripts/install-packages.sh $(DEMO_PACKAGES)
	$(BIN)/headrace demo --store --seconds 30 $(if $(filter command,$(origin KAFKA)),--brokers '$(KAFKA)') $(ARGS)

test: .venv/dev.stamp ## Run the tests against real databases and a real broker; ARGS go to pytest
	@scripts/install-packages.sh $(TEST_PACKAGES)
	@$(COMPILE) proto agent odbc launcher cloud
	$(BIN)/pytest --numprocesses 4 -m 'not slow' $(ARGS)

test-slow: .venv/dev.stamp ## Run the outage, install and form tests that `make test` leaves out for time
	@scripts/install-packages.sh $(TEST_PACKAGES)
	@$(COMPILE) proto agent odbc launcher cloud
	$(BIN)/pytest --numprocesses 4 -m slow $(ARGS)

test-fast: .venv/dev.stamp ## Run the tests that start no server, browser or agent; ARGS go to pytest
	@scripts/install-packages.sh $(DRIVER_PACKAGES)
	@$(COMPILE) proto agent odbc launcher cloud
	$(BIN)/pytest --numprocesses 3 -m 'not integration' $(ARGS)

test-faults: .venv/dev.stamp ## Run the fault suite alone; FAULTS=long for 200 kills and the slow faults, SEED=n for other moments
	@scripts/install-packages.sh $(TEST_PACKAGES)
	$(BIN)/pytest tests/system/faults tests/golden/test_packed_upgrade.py $(ARGS)

test-maintenance: .venv/dev.stamp ## Run 10,000 steps of table maintenance against a model; STEPS=n for more, SEED=n for others
	@scripts/install-packages.sh $(TEST_PACKAGES)
	@$(COMPILE) proto agent odbc launcher cloud
	STEPS=$(or $(STEPS),10000) $(BIN)/pytest tests/system/maintenance/test_maintenance.py -rP $(ARGS)

test-interleavings: .venv/dev.stamp ## Run that maintenance 300 times with seeded reads, in one process; RUNS=n for more, SEED=n for others
	@scripts/install-packages.sh $(TEST_PACKAGES)
	RUNS=$(or $(RUNS),300) $(BIN)/pytest --numprocesses 2 --dist load tests/system/maintenance/test_interleavings.py $(ARGS)

test-consumers: .venv/dev.stamp ## Read the row formats with Flink, Kafka Connect and DuckDB, as the manual configures them
	@scripts/install-packages.sh $(DRIVER_PACKAGES) postgresql java maven javac
	@$(COMPILE) proto agent odbc launcher cloud
	$(BIN)/pytest tests/system/consumers/test_consumers.py $(ARGS)

test-drivers: .venv/dev.stamp ## Run the SQL tests on MySQL 8.4 through two drivers, and through Microsoft's Driver 18
	@scripts/install-packages.sh $(DRIVER_PACKAGES) postgresql mariadb-server faketime libltdl7 libgssapi-krb5-2
	@$(COMPILE) proto agent odbc launcher cloud
	PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/test-drivers.sh $(ARGS)

# From 3.12 on, Python calls a function that Wine 8 lacks.
test-windows: .venv/dev.stamp ## Install the Windows kit under Wine, and test it there
	@scripts/install-packages.sh $(DRIVER_PACKAGES) postgresql git java maven
	PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/kit-windows.sh 3.11
	PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/with-wine.sh $(BIN)/pytest tests/system/windows/test_under_wine.py $(ARGS)

test-audit: .venv/dev.stamp ## Audit 1,000 clean runs and 200 damaged ones of a model; RUNS=n for more, SEED=n for others
	@scripts/install-packages.sh $(TEST_PACKAGES)
	RUNS=$(or $(RUNS),1000) $(BIN)/pytest tests/cloud/audit/test_generated.py $(ARGS)

test-cloud: .venv/dev.stamp ## Run all of the cloud side's tests on both stores; `make test` leaves out ClickHouse's long ones
	@scripts/install-packages.sh $(TEST_PACKAGES)
	@$(COMPILE) proto agent odbc launcher cloud
	BOTH_STORES=1 $(BIN)/pytest --numprocesses 3 tests/cloud tests/system/end_to_end/test_rows.py $(ARGS)

lint: .venv/dev.stamp ## Check style, types, import rules, the .proto files and their stubs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/python scripts/stubs.py --check
	$(BIN)/python scripts/settings_tables.py --check

bench: .venv/dev.stamp ## Measure speed, memory and scaling; about 25 minutes
	@scripts/install-packages.sh $(TEST_PACKAGES)
	$(BIN)/python -m bench.speed
	$(BIN)/python -m bench.scaling
	$(BIN)/python -m bench.scans
	$(BIN)/python -m bench.sources
	$(BIN)/python -m bench.table_polls
	$(BIN)/python -m bench.tables
	$(BIN)/python -m bench.ledger
	$(BIN)/python -m bench.manifests
	$(BIN)/python -m bench.ingest
	$(BIN)/python -m bench.clickhouse
	$(BIN)/python -m bench.audit
	$(BIN)/python -m bench.fleet
	$(BIN)/python -m bench.export
	$(BIN)/python -m bench.polls
	$(BIN)/python -m bench.fleet_site
	$(BIN)/python -m bench.opcua

stubs: .venv/dev.stamp ## Generate the stubs from the .proto files
	$(BIN)/python scripts/stubs.py

docs: .venv/dev.stamp ## Write the settings tables of docs/ from the connectors' models
	$(BIN)/python scripts/settings_tables.py

wheel: $(UV) ## Build the wheel into dist/
	$(UV) build --wheel

test-docker: .venv/dev.stamp ## Build the image and test it under Compose
	@scripts/install-packages.sh git java maven chromium
	scripts/with-images.sh $(BIN)/pytest tests/system/packaging/docker $(ARGS)

kit-windows: $(UV) ## Build dist/headrace-windows.zip for a plant without internet; PYTHON=3.13 picks its Python
	PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/kit-windows.sh $(if $(filter command,$(origin PYTHON)),$(PYTHON))

kit-docker: ## Build dist/headrace-docker.tar.gz for a plant without internet
	scripts/with-images.sh scripts/kit-docker.sh

constraints: $(UV) ## Pin what pyproject.toml has gained; ARGS=--upgrade moves every pin
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt pyproject.toml $(ARGS)

$(UV):
	@python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python3-venv ca-certificates
	python3 -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check 'uv>=0.9,<1'

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python '>=3.11' .venv

.venv/runtime.stamp: pyproject.toml constraints.txt | $(UV) $(BIN)/python
	$(INSTALL)
	@touch $@

.venv/demo.stamp: pyproject.toml constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) --extra clickhouse --requirements pyproject.toml
	@touch $@ .venv/runtime.stamp

.venv/dev.stamp: pyproject.toml constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) --all-extras --requirements pyproject.toml --group dev
	@$(COMPILE) -x '/(mypy|mypyc|pip|tests)/' .venv/lib || true # a package may ship a file for another Python
	@touch $@ .venv/demo.stamp .venv/runtime.stamp
