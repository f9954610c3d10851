PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: setup demo test check bench peers

setup: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/pixward demo

# Two processes with one thread each: multi-threaded torch jobs side by side slow each other badly.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.installed
	.venv-bench/bin/python benchmarks/bench.py $(BENCH)

# The peers run on our torch, so that only their own code differs. adv-lib imports visdom, which does not build.
.venv-bench/.installed: .venv/.installed
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --no-deps foolbox==3.3.4 eagerpy adv-lib==0.2.8 pyautoattack==0.2.0 \
		torchattacks==3.5.1 adversarial-robustness-toolbox==1.20.1
	cd .venv-bench/lib/*/site-packages && touch visdom.py && \
		echo "import site; site.addsitedir('$(abspath $(wildcard .venv/lib/*/site-packages))')" > pixward.pth
	touch $@

# The hiding tools of benchmarks/payloads.py. onnxruntime has no build for Python 3.15.
peers:
	python3.14 -m venv .venv-peers
	.venv-peers/bin/pip install invisible-watermark blind-watermark stego-lsb onnxruntime
