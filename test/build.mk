# Every test/unit/NAME_test.c is a cmocka program; every test_*.py under test/ belongs to pytest.

UNIT_TESTS := $(patsubst test/unit/%.c,$(BUILD)/unit/%,$(wildcard test/unit/*_test.c))

.SECONDARY: $(call objects_of,$(wildcard test/unit/*.c))
$(BUILD)/unit/%: $(BUILD)/objects/test/unit/%.o $(BUILD)/libfxc.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(LIBRARIES) -lcmocka -o $@

.PHONY: test test-unit test-python soak update-goldens
test: test-unit test-python

test-unit: $(UNIT_TESTS)
	@set -e; for program in $^; do $$program; done

# Python can load a sanitised library only if ASan comes first; the interpreter's own leaks are not ours.
PRELOAD = $(if $(SANITIZE),LD_PRELOAD="$(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so.6)" \
                           ASAN_OPTIONS=detect_leaks=0)
PYTEST  = FXC_BUILD=$(abspath $(BUILD)) $(PRELOAD) $(PYTHON) -m pytest -q -rs
PYTEST_FLAGS ?= $(shell $(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses $(JOBS))
TESTS ?= test

test-python: all
	$(PYTEST) $(PYTEST_FLAGS) $(TESTS)

soak: all
	SOAK=1 $(PYTEST) -s test/end_to_end/test_soak.py test/end_to_end/test_runtime_faults.py

update-goldens: all
	$(PYTEST) test/golden --update-goldens
