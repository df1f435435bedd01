.PHONY: bench-optimizers

bench: bench-optimizers
bench-optimizers: $(READY)
	$(BIN)/python benchmarks/optimizer_steps.py
