PYTHON ?= python3
BIN := .venv/bin
# transformer-lens, a dependency of sae-lens, caps transformers. The tests run on the latest release.
UPGRADE_TRANSFORMERS := $(BIN)/python -m pip install --quiet --no-warn-conflicts \
	--constraint constraints.txt transformers==5.27.1
JOBS ?= ceiling reading auditing steering exporting searching fitting rereading startup features monitoring serving
# A network namespace with only loopback: by default, vLLM and LiteLLM contact other hosts.
OFFLINE ?= unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: install demo test lowest installs lint bench
.PHONY: integrations test-inspect test-server test-vllm

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(UPGRADE_TRANSFORMERS)
	touch $@

demo: install
	$(BIN)/probeworthy audit

test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

# The lowest transformers needs an older hub client, which lacks the newer one's pytest plugin.
lowest: install
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/lowest \
		transformers==5.17.0 'huggingface-hub<2'
	PYTHONPATH=$(CURDIR)/.venv/lowest $(BIN)/pytest -p no:huggingface_hub

installs: install
	$(BIN)/pytest -m installs tests/test_installs.py

integrations: test-inspect test-server test-vllm

.venv/integrations: .venv/installed
	$(BIN)/python -m pip install --quiet uv
	touch $@

# Each tool pins other libraries, so it gets an environment, on its directory's .python-version.
integrations/%/.venv/installed: integrations/%/requirements.txt .venv/integrations
	cd integrations/$* && $(CURDIR)/$(BIN)/uv venv --quiet --clear && \
		$(CURDIR)/$(BIN)/uv pip install --quiet --python .venv --requirements requirements.txt
	touch $@

test-inspect: integrations/inspect/.venv/installed
	$(OFFLINE) integrations/inspect/.venv/bin/pytest integrations/inspect

test-server: integrations/litellm/.venv/installed
	$(OFFLINE) $(BIN)/pytest integrations/litellm integrations/test_soak.py

test-vllm: integrations/vllm/.venv/installed
	$(OFFLINE) integrations/vllm/.venv/bin/pytest integrations/vllm

.venv/bench: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(UPGRADE_TRANSFORMERS)
	touch $@

bench: .venv/bench
	for job in $(filter-out serving,$(JOBS)); do \
		$(BIN)/python benchmarks/$$job.py $(if $(DATA),--data $(DATA)) $(OPTIONS) || exit; \
	done
ifneq ($(filter serving,$(JOBS)),)
	$(BIN)/probeworthy train --out probeworthy-out/bench
	$(BIN)/python benchmarks/serving.py probeworthy-out/bench/probe
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
