# The suite on other versions of torch and the rest. tests/versions/SET.txt pins each set.
# torch comes from conda-forge, whose CPU builds are small, so these targets need micromamba.
SETS := oldest torch-2.10 torch-2.12 newest
ENVIRONMENTS ?= build/versions
TESTS ?= tests
WORKERS ?= 2

CONDA_oldest := python=3.11 pytorch-cpu=2.6 numpy=1.26
CONDA_torch-2.10 := python=3.12 pytorch-cpu=2.10
CONDA_torch-2.12 := python=3.11 pytorch-cpu=2.12
CONDA_newest := python=3.13 pytorch-cpu=2.14

.PHONY: test-versions test-oldest-sample $(SETS:%=test-on-%)

$(SETS:%=$(ENVIRONMENTS)/%/.installed): $(ENVIRONMENTS)/%/.installed: tests/versions/%.txt pyproject.toml
	test -x $(@D)/bin/python || micromamba create --quiet --yes --prefix $(abspath $(@D)) \
		--channel conda-forge $(CONDA_$*) pip
	$(@D)/bin/python -m pip install --quiet --constraint $< --editable '.[test]'
	$(@D)/bin/python -m pip install --quiet --no-deps mlxtend==0.25.0
	touch $@

$(SETS:%=test-on-%): test-on-%: $(ENVIRONMENTS)/%/.installed
	$(<D)/bin/python -m compileall -q src
	OMP_NUM_THREADS=1 $(<D)/bin/python -m pytest --quiet --numprocesses $(WORKERS) $(TESTS)

test-versions:
	$(MAKE) --keep-going $(SETS:%=test-on-%)

# What CI runs on the oldest set: the tests that come nearest to what differs between versions.
OLDEST_SAMPLE := tests/torch_compat/test_fallbacks.py tests/optim/test_options.py \
	tests/optim/test_saving.py tests/dryrun/test_devices.py tests/training/test_format_v1.py \
	tests/runtime/test_with_torch.py::test_check_generators_and_nested_functions_inside_compiled_code \
	tests/runtime/test_with_torch.py::test_export_keeps_a_dynamic_batch \
	tests/runtime/test_signatures.py::test_checking_draws_no_random_numbers \
	tests/mypy/test_daemon.py::test_an_editor_may_name_the_files_that_changed

test-oldest-sample:
	$(MAKE) test-on-oldest TESTS="$(OLDEST_SAMPLE)"
