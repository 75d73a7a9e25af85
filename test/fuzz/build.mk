# Every test/fuzz/NAME_fuzz.c is a libFuzzer program, built by Clang under ASan and UBSan. Its seeds are in
# test/fuzz/seeds/NAME, and its dictionary, if it has one, is test/fuzz/NAME.dict. `make test` replays the seeds
# without libFuzzer, so a finding that is added to them stays a test.

FUZZ_BUILD   := build-fuzz
FUZZ_TARGETS ?= $(patsubst test/fuzz/%_fuzz.c,%,$(wildcard test/fuzz/*_fuzz.c))
FUZZ_SECONDS ?= 600
FUZZ_FLAGS   := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
FUZZ_OBJECTS := $(patsubst %.c,$(FUZZ_BUILD)/objects/%.o,$(sort $(shell find lib ir -name '*.c')))
FUZZ_OBJECTS += $(FUZZ_BUILD)/objects/codegen/cuda/ptx/ptxas_faults.o $(FUZZ_BUILD)/objects/codegen/artifact/object.o
FUZZ_OBJECTS += $(patsubst %.c,$(FUZZ_BUILD)/objects/%.o,$(sort $(wildcard runtime/*.c)))

$(FUZZ_BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(C_FLAGS) $(LLVM_FLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(FUZZ_BUILD)/libreaders.a: $(FUZZ_OBJECTS)
	@rm -f $@
	$(AR) qcsT $@ $^

.PRECIOUS: $(FUZZ_BUILD)/%_fuzz $(FUZZ_BUILD)/objects/%.o
$(FUZZ_BUILD)/%_fuzz: $(FUZZ_BUILD)/objects/test/fuzz/%_fuzz.o $(FUZZ_BUILD)/objects/test/fuzz/abort_on_fault.o \
                      $(FUZZ_BUILD)/libreaders.a
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--wrap=internal_fault $^ $(LIBRARIES) -o $@

.PHONY: fuzz
fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS))

fuzz-%: $(FUZZ_BUILD)/%_fuzz
	@mkdir -p $(FUZZ_BUILD)/corpus/$* $(FUZZ_BUILD)/findings
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -verbosity=0 -print_final_stats=1 \
	    -artifact_prefix=$(FUZZ_BUILD)/findings/$*- $(addprefix -dict=,$(wildcard test/fuzz/$*.dict)) \
	    $(FUZZ_BUILD)/corpus/$* test/fuzz/seeds/$*

REPLAYS := $(addprefix $(BUILD)/replay/,$(FUZZ_TARGETS))

.SECONDARY: $(call objects_of,$(wildcard test/fuzz/*.c))
$(REPLAYS): $(BUILD)/replay/%: $(BUILD)/objects/test/fuzz/%_fuzz.o $(BUILD)/objects/test/fuzz/replay.o \
                               $(BUILD)/libfxc.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: test-seeds
test: test-seeds
test-seeds: $(REPLAYS)
	@set -e; for name in $(FUZZ_TARGETS); do $(BUILD)/replay/$$name test/fuzz/seeds/$$name/*; done

-include $(shell find $(FUZZ_BUILD)/objects -name '*.d' 2>/dev/null)
