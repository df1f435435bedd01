.PHONY: test-ranks

# Also runs each program on real gloo processes, and with 3 and 512 ranks.
test-ranks: bytecode
	SHAPESAFE_ALL_RANKS=1 $(BIN)/python -m pytest tests/dryrun/script/test_ranks.py
