# The linters, and the README's commands in a new Debian root.

.PHONY: lint lint-layers lint-format lint-tidy lint-python format

C_FILES = $(sort $(shell find cmd lib ir passes codegen runtime packaging test docs -name '*.[ch]'))
LINT_ENVIRONMENT := build/lint-environment

lint: lint-layers lint-format lint-python lint-tidy

lint-layers:
	scripts/check-layers

lint-format:
	@clang-format-22 --dry-run --Werror $(C_FILES)

# Examples include a header that fxc generates, so they are compiled by their tests and not here.
TIDY_FILES ?= $(filter-out docs/%,$(filter %.c,$(C_FILES)))
MPI_FLAGS = $(patsubst -I%,-isystem %,$(filter -I%,$(shell mpicc -show)))
lint-tidy:
	@printf '%s\n' $(TIDY_FILES) | xargs -P $(JOBS) -I {} \
	    clang-tidy-22 --quiet {} -- $(C_FLAGS) $(LLVM_FLAGS) -Iruntime/include $(MPI_FLAGS)

$(LINT_ENVIRONMENT)/installed: scripts/lint-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

lint-python: $(LINT_ENVIRONMENT)/installed
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/mypy --strict --cache-dir build/mypy runtime/python/fxc setup.py packaging

format: $(LINT_ENVIRONMENT)/installed
	@clang-format-22 -i $(C_FILES)
	$(<D)/bin/ruff check --quiet --select I --fix .
	$(<D)/bin/ruff format .

# Outside the checkout, since it holds a whole system. REUSE_ROOT and PACKAGE_CACHE reach the script as variables.
FRESH_ROOT  ?= /var/tmp/fxc-fresh-debian
FRESH_GOALS ?= demo test

.PHONY: test-fresh-debian
test-fresh-debian:
	scripts/install-packages debootstrap
	scripts/check-fresh-debian $(FRESH_ROOT) $(FRESH_GOALS)
