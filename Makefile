# Needs only python3 and make, and npm for `lint`. uv is installed under .tools unless it is on PATH.
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
READY := .venv/.ready
BIOME := .tools/js/node_modules/.bin/biome

.PHONY: demo test test-outside test-agents test-llama lint fix bench flows

demo: $(READY)
	@$(BIN)/cacheprof demo

test: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal

test-outside: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal -m outside

test-agents: $(READY)
	$(BIN)/pytest -m agents

# For example: make test-llama LLAMA_SERVER=llama-server LLAMA_MODEL=smollm2-135m-instruct.gguf
test-llama: $(READY)
	$(BIN)/pytest -m llama

lint: $(READY) $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

fix: $(READY) $(BIOME)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIOME) check --write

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

$(BIOME):
	npm install --silent --prefix .tools/js @biomejs/biome@2.6.12

# pyenv would refuse to run python3 here if it lacks the version in .python-version, which uv can fetch.
.tools/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv
