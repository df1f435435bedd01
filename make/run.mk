.PHONY: bench-run-cases bench-run-late-bugs bench-run-speed bench-fine-tuning soundness-run test-frameworks

SCRIPTS ?= 2000

bench: bench-run-cases bench-run-late-bugs bench-run-speed bench-fine-tuning

bench-run-cases: bytecode
	@echo "Target: 90% of the bugs on their line, every fixed twin passed, no false alarm, no write."
	$(BIN)/python benchmarks/score_scripts.py run benchmarks/cases/scripts

bench-run-speed: bytecode
	$(BIN)/python -m benchmarks.run_speed

soundness-run: bytecode
	$(BIN)/python -m tests.dryrun.script.soundness.sweep --scripts $(SCRIPTS)

# An environment on top of the main one, so that the other tests run without these packages.
FRAMEWORKS := build/frameworks
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

$(FRAMEWORKS)/.installed: | $(READY)
	$(BIN)/python -m venv $(FRAMEWORKS)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(FRAMEWORKS)/bin/python $(SITE_PACKAGES))/main.pth"
	$(FRAMEWORKS)/bin/pip install --quiet --constraint constraints.txt \
		lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 peft==0.22.0 hydra-core==1.3.8
	touch $@

$(FRAMEWORKS)/.trackers-installed: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/pip install --quiet --constraint constraints.txt \
		tensorboard wandb mlflow matplotlib datasets pandas
	touch $@

bench-fine-tuning: $(FRAMEWORKS)/.installed bytecode
	PYTHONPATH=$$FRAMEWORK_PACKAGES $(BIN)/python -m benchmarks.fine_tuning

bench-run-late-bugs: $(FRAMEWORKS)/.trackers-installed bytecode
	PYTHONPATH=$$FRAMEWORK_PACKAGES $(BIN)/python benchmarks/score_scripts.py run benchmarks/cases/late_bugs

test: $(FRAMEWORKS)/.installed
test test-frameworks bench-fine-tuning bench-run-late-bugs: export FRAMEWORK_PACKAGES = $(shell test ! -x $(FRAMEWORKS)/bin/python || $(FRAMEWORKS)/bin/python $(SITE_PACKAGES))

test-frameworks: $(FRAMEWORKS)/.trackers-installed bytecode
	ALL_FRAMEWORK_TESTS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 tests/frameworks
	PYTHONPATH=$$FRAMEWORK_PACKAGES $(BIN)/python benchmarks/score_scripts.py run benchmarks/cases/jobs
