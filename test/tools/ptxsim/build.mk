# The PTX simulator: a stand-in for the NVIDIA driver. See docs/internals/simulator.md.

PTXSIM_OBJECTS := $(patsubst test/tools/ptxsim/%.c,$(BUILD)/ptxsim/objects/%.o,\
	$(wildcard $(addprefix test/tools/ptxsim/,$(addsuffix /*.c,ptx machine ops driver))))
# These follow CFLAGS, since an unoptimised interpreter would slow every test of the CUDA target.
# Contraction is off so that the host never fuses what the PTX keeps apart.
PTXSIM_FLAGS := -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math

all: $(BUILD)/ptxsim/libcuda.so.1

# The interpreter checks each access to the device's memory itself, and would be a third of a sanitised test run.
ifdef SANITIZE
$(BUILD)/ptxsim/objects/machine/%.o $(BUILD)/ptxsim/objects/ops/%.o: PTXSIM_FLAGS += -fno-sanitize=all
endif

$(BUILD)/ptxsim/objects/%.o: test/tools/ptxsim/%.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(CFLAGS) $(SANITIZERS) $(PTXSIM_FLAGS) -MMD -MP -c $< -o $@

# nodelete: like the real driver, the simulator keeps its state when a model closes it.
$(BUILD)/ptxsim/libcuda.so.1: $(PTXSIM_OBJECTS)
	$(CC) -shared -Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic $(SANITIZERS) $(LDFLAGS) $^ -lm -pthread -o $@

-include $(PTXSIM_OBJECTS:.o=.d)

# The checks get a process of their own: once loaded, the simulator would stand in for the driver in every other
# Python test, and a sanitised one needs ASan loaded before Python.
.PHONY: test-ptxsim
test: test-ptxsim
test-ptxsim: $(BUILD)/ptxsim/libcuda.so.1
	FXC_BUILD=$(abspath $(BUILD)) PYTHONPATH=test/tools/ptxsim/checks \
	$(if $(SANITIZERS),LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0) \
	$(PYTHON) -m pytest -q --noconftest -p plugin $(PYTEST_FLAGS) $(wildcard test/tools/ptxsim/checks/check_*.py)
