BIN := .venv/bin

.PHONY: demo install test test-slow check constraints

# Each demo gets a new run directory: results/demo, then results/demo-2 and so on.
demo: install
	@out=results/demo index=1; \
	while [ -e $$out ]; do index=$$((index + 1)); out=results/demo-$$index; done; \
	set -x; $(BIN)/paretune run spaces/demo.yaml --out $$out

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

# In the order of collection, so that the longest test, the cluster's, starts first.
test-slow: .venv/installed-dev $(if $(filter 1,$(PARETUNE_TEST_CLUSTER)),.wheels)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m slow

check: .venv/installed-dev node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent check

# Pins the latest releases that pyproject.toml allows, for every extra and platform.
# pip refuses the latest backports-strenum, which LiteRT requires, because it declares Python < 3.11.
constraints:
	scripts/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal --no-annotate \
	  --no-emit-package backports-strenum \
	  --python-version $$(cat .python-version) --custom-compile-command 'make constraints' -o constraints.txt

.venv/installed: .python-version pyproject.toml constraints.txt
	scripts/install .venv
	touch $@

.venv/installed-dev: .python-version pyproject.toml constraints.txt
	scripts/install .venv dev
	touch .venv/installed $@

# What the nodes of the cluster tests install, since they can reach no package index.
.wheels: .venv/installed
	rm -rf $@ $@.partial
	$(BIN)/pip wheel --quiet --constraint constraints.txt --wheel-dir $@.partial . editables hatchling pip uv
	mv $@.partial $@

node_modules: package.json
	npm install --no-audit --no-fund
	touch $@
