.PHONY: bench-released
.PHONY: bench-static-bugs bench-static-scripts bench-zoo bench-drawn-models bench-libraries

# The tests check a sample of the published libraries.
test: $(LIBRARIES_READY)

bench: bench-released
bench: bench-static-bugs bench-static-scripts bench-zoo bench-drawn-models bench-libraries

bench-static-bugs: $(READY)
	@echo "Target: at least 19 of 21 caught on the line, and no false alarm."
	$(BIN)/python benchmarks/score_bugs.py static benchmarks/cases/bugs

bench-static-scripts: $(LIBRARIES_READY)
	@echo "Target: half of the bugs on their line, no false alarm, and 70% of the shapes known."
	export PYTHONPATH=$(abspath $(LIBRARIES)); \
	for folder in benchmarks/cases/scripts benchmarks/cases/more_scripts; do \
		$(BIN)/python benchmarks/score_scripts.py static $$folder && \
		$(BIN)/python -m shapesafe check --no-cache $$folder/*/fixed.py || exit; \
	done

bench-zoo: $(LIBRARIES_READY)
	@echo "Target: at least 16 of 20 right with their bad input caught; none wrong, no false alarm."
	PYTHONPATH=$(abspath $(LIBRARIES)) $(BIN)/python benchmarks/score_zoo.py benchmarks/cases/zoo.jsonl

bench-released: $(LIBRARIES_READY)
	$(BIN)/python -m benchmarks.checker_speed released $(LIBRARIES)

bench-libraries: $(LIBRARIES_READY)
	$(BIN)/python -m benchmarks.library_sweep $(LIBRARIES)

MORE_LIBRARIES := build/more-libraries
DRAWN := benchmarks/cases/drawn_models.jsonl

$(MORE_LIBRARIES)/.installed: | $(READY)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) \
		vit-pytorch==1.26.14 pytorchcv==0.0.74
	touch $@

# benchmarks/draw_models.py makes a fresh draw, where the five libraries can be imported.
bench-drawn-models: export PYTHONPATH = $(abspath $(LIBRARIES)):$(abspath $(MORE_LIBRARIES))
bench-drawn-models: $(LIBRARIES_READY) $(MORE_LIBRARIES)/.installed
	@echo "Target: 85% right; none wrong, no false alarm."
	$(BIN)/python benchmarks/score_zoo.py $(DRAWN)
	$(BIN)/python -m benchmarks.axis_order $(DRAWN)
