# `make deps demo` builds fxc and runs an example; `make deps test` runs the tests.
# SANITIZE=1 builds everything under ASan and UBSan, in a folder of its own.

PACKAGES := gcc libc6-dev binutils llvm-22-dev clang-22 libclang-22-dev libyaml-dev libyajl-dev \
            libdeflate-dev libcmocka-dev mpich libmpich-dev cmake groff-base man-db graphviz \
            python3 python3-pytest python3-pytest-xdist python3-numpy
# For the Debian package and the wheel.
PACKAGES += dpkg-dev python3-venv g++ zlib1g-dev libzstd-dev
# For libFuzzer.
PACKAGES += libclang-rt-22-dev
# For the CPU levels that this machine lacks.
PACKAGES += $(if $(filter x86_64,$(shell uname -m)),qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
LINT_PACKAGES := clang-format-22 clang-tidy-22 python3-venv

.DEFAULT_GOAL := all
.PHONY: deps lint-deps
deps:
	@scripts/install-packages $(PACKAGES)

lint-deps: $(filter deps,$(MAKECMDGOALS))
	@scripts/install-packages $(LINT_PACKAGES)

SETUP_GOALS := $(filter deps lint-deps,$(MAKECMDGOALS))
LATER_GOALS := $(filter-out $(SETUP_GOALS),$(MAKECMDGOALS))
ifneq ($(SETUP_GOALS),)

# The other goals go to a second make, which starts once the packages are there, even under -j.
.PHONY: after-setup $(LATER_GOALS)
$(LATER_GOALS): after-setup
	@:
after-setup: $(SETUP_GOALS)
	@$(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) $(LATER_GOALS)

else

JOBS        ?= $(shell nproc)
LLVM_CONFIG ?= llvm-config-22
CLANG       ?= clang-22
PYTHON      ?= /usr/bin/python3
CFLAGS      ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)

ifdef SANITIZE
BUILD      ?= build-sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
BUILD ?= build

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers
C_FLAGS  := -std=c11 -D_GNU_SOURCE $(WARNINGS) -I.
LLVM_FLAGS := -isystem $(shell $(LLVM_CONFIG) --includedir)
LIBRARIES  := -L$(shell $(LLVM_CONFIG) --libdir) -lLLVM-22 -lyaml -lyajl -ldeflate -lm -ldl -pthread

objects_of = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
COMPILER_OBJECTS := $(call objects_of,$(sort $(shell find lib ir passes codegen cmd -name '*.c' -not -path cmd/main.c)))

.PHONY: all clean
all: $(BUILD)/fxc

# Each part adds its own targets, and may add to `all`, `test` and COMPILER_OBJECTS.
include $(sort $(wildcard */build.mk */*/build.mk test/tools/*/build.mk))

$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(LLVM_FLAGS) $(CFLAGS) $(SANITIZERS) -MMD -MP -c $< -o $@

$(BUILD)/libfxc.a: $(COMPILER_OBJECTS)
	@rm -f $@
	$(AR) qcsT $@ $^

$(BUILD)/fxc: $(BUILD)/objects/cmd/main.o $(BUILD)/libfxc.a
	$(CC) $(SANITIZERS) -Wl,--build-id $(LDFLAGS) $^ $(LIBRARIES) -o $@

clean:
	rm -rf build build-*

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)

endif
