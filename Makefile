PYTHON ?= python3
BIN := .venv/bin

# Unlike --constraint, these also reach the environment in which pip builds the project.
LOCKED := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt

.PHONY: demo test test-long test-paper install lock

demo: .venv/installed
	@$(BIN)/pulmonode demo $(if $(CT),"$(CT)")

test: .venv/installed-dev
	@tests/install-peers.sh
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not long'

test-long: .venv/installed-dev
	@tests/install-peers.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m long

# torchvision needs a torch of its own, of several GB, so its tests have a venv of their own.
test-paper:
	$(PYTHON) -m venv .venv-paper
	grep --invert-match '^torch==' constraints.txt > .venv-paper/constraints.txt
	$(LOCKED) PIP_CONSTRAINT=.venv-paper/constraints.txt \
		.venv-paper/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable '.[dev,paper]'
	.venv-paper/bin/pytest tests/models/test_paper.py

install: .venv/installed

# Pins the newest releases that pyproject.toml allows, but keeps torch's. torch pins its own CUDA libraries.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet "$$(grep '^torch==' constraints.txt)" editables --editable '.[dev]'
	build/lock/bin/pip freeze --all --exclude-editable --exclude pip > build/lock/frozen.txt
	echo '# Written by `make lock`: the releases that the checks and the figures in docs/ were run with.' > constraints.txt
	grep --invert-match --extended-regexp '^(nvidia|cuda|triton)' build/lock/frozen.txt | sed 's/+.*//' >> constraints.txt
	rm -r build/lock

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(LOCKED) $(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(LOCKED) $(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
