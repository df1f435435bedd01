.PHONY: bench-static-bugs bench-zoo bench-libraries

# The tests check a sample of the published libraries.
test: $(LIBRARIES_READY)

bench: bench-static-bugs bench-zoo bench-libraries

bench-static-bugs: $(READY)
	@echo "Target: at least 19 of 21 caught on the line, and no false alarm."
	$(BIN)/python benchmarks/score_bugs.py static benchmarks/cases/bugs

bench-zoo: $(LIBRARIES_READY)
	@echo "Target: at least 16 of 20 right with their bad input caught; none wrong, no false alarm."
	PYTHONPATH=$(abspath $(LIBRARIES)) $(BIN)/python benchmarks/score_zoo.py benchmarks/cases/zoo.jsonl

bench-libraries: $(LIBRARIES_READY)
	$(BIN)/python -m benchmarks.library_sweep $(LIBRARIES)
