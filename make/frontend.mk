.PHONY: lint-examples bench-startup bench-plugin bench-scale

# Published libraries, to read and never to import.
LIBRARIES := build/libraries
LIBRARIES_READY := $(LIBRARIES)/.installed

$(LIBRARIES_READY): | $(READY)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(LIBRARIES) \
		timm==1.0.32 torchvision==0.29.1 transformers==5.27.1 transformer_lens==4.5.0
	touch $@

# Options that differ from mypy.ini's only in sections for our own files share its cache of torch.
lint-examples: $(READY)
	$(BIN)/mypy --config-file examples/mypy.ini examples

bench: bench-startup bench-plugin bench-scale

bench-startup: $(READY)
	$(BIN)/python -m benchmarks.checker_speed startup

bench-plugin: $(READY)
	$(BIN)/python -m benchmarks.checker_speed plugin

bench-scale: $(LIBRARIES_READY)
	$(BIN)/python -m benchmarks.checker_speed scale $(LIBRARIES)
