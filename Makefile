# Needs only python3 and make. uv is installed under .tools unless it is on PATH.
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-agents lint fix bench flows

demo: $(READY)
	@$(BIN)/cacheprof demo

test: $(READY)
	$(BIN)/pytest -n 2

test-agents: $(READY)
	$(BIN)/pytest -m agents

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fix: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .tools/peers
	$(UV) pip install --quiet --python .tools/peers/bin/python claude-tap
	npm install --silent --prefix .tools/peers ccusage@20.0.24
	$(BIN)/python -m scripts.bench --peers .tools/peers $(ONLY)

flows: $(READY)
	$(BIN)/python -m scripts.simulator.samples flows

$(READY): pyproject.toml | $(UV)
	$(UV) sync --quiet --compile-bytecode
	@touch $@

# pyenv would refuse to run python3 here if it lacks the version in .python-version, which uv can fetch.
.tools/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv
