.PHONY: bench-run-cases bench-run-speed soundness-run

SCRIPTS ?= 2000

bench: bench-run-cases bench-run-speed

bench-run-cases: bytecode
	@echo "Target: 90% of the bugs on their line, every fixed twin passed, no false alarm, no write."
	$(BIN)/python benchmarks/score_scripts.py run benchmarks/cases/scripts

bench-run-speed: bytecode
	$(BIN)/python -m benchmarks.run_speed

soundness-run: bytecode
	$(BIN)/python -m tests.dryrun.script.soundness.sweep --scripts $(SCRIPTS)
