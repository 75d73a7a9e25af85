# `make install`, `deb`, `standalone` and `wheel`. fxc carries its runtime inside, so it reads no file of the checkout.

PREFIX     ?= /usr/local
VERSION    := $(shell sed -n 's/^.define FXC_RELEASE "\(.*\)"/\1/p' cmd/options/options.h)
# Debian's Python looks under /usr without its minor version, and under /usr/local with it.
PYTHON_DIR ?= $(PREFIX)/lib/$(if $(filter /usr,$(PREFIX)),python3/dist-packages,$(shell \
                  $(PYTHON) packaging/site_folder.py "$(PREFIX)"))
PACKAGE_FILES := $(shell cd runtime/python && find fxc -name '*.py' -o -name py.typed)
PUBLIC_HEADERS := $(notdir $(wildcard runtime/include/*.h))
MANUAL_FILES := $(wildcard docs/*.md $(foreach part,guide reference internals,docs/$(part)/*))
DIST_INFO = $(DESTDIR)$(PYTHON_DIR)/fxc-$(VERSION).dist-info

# $(call install_files,FROM,TO,NAMES)
install_files = for name in $(3); do install -D -m 644 $(1)/$$name "$(DESTDIR)$(2)/$$name" || exit; done

.PHONY: install uninstall deb standalone wheel test-install
install: $(BUILD)/fxc share
	install -D -m 755 $< "$(DESTDIR)$(PREFIX)/bin/fxc"
	@$(call install_files,runtime/include,$(PREFIX)/include,$(PUBLIC_HEADERS))
	@$(call install_files,$(BUILD)/share,$(PREFIX)/share,$(SHARE_FILES:$(BUILD)/share/%=%))
	@$(call install_files,docs,$(PREFIX)/share/doc/fxc,$(MANUAL_FILES:docs/%=%))
	@$(call install_files,runtime/python,$(PYTHON_DIR),$(PACKAGE_FILES))
	@install -d "$(DESTDIR)$(PYTHON_DIR)/fxc/bin" "$(DIST_INFO)"
	@ln -sfr "$(DESTDIR)$(PREFIX)/bin/fxc" "$(DESTDIR)$(PYTHON_DIR)/fxc/bin/fxc"
	@printf 'Metadata-Version: 2.1\nName: fxc\nVersion: $(VERSION)\n' | install -m 644 /dev/stdin "$(DIST_INFO)/METADATA"
	@install -m 644 packaging/entry_points.txt "$(DIST_INFO)"
	@echo "The Python package is in $(DESTDIR)$(PYTHON_DIR)"

uninstall:
	rm -f $(foreach name,bin/fxc $(PUBLIC_HEADERS:%=include/%) $(SHARE_FILES:$(BUILD)/%=%),"$(DESTDIR)$(PREFIX)/$(name)")
	rm -rf "$(DESTDIR)$(PREFIX)/share/doc/fxc" "$(DESTDIR)$(PYTHON_DIR)/fxc" "$(DIST_INFO)"

deb: $(BUILD)/fxc share
	rm -rf $(BUILD)/deb
	$(MAKE) --no-print-directory install PREFIX=/usr DESTDIR=$(abspath $(BUILD))/deb/root
	packaging/build-deb $(BUILD)/deb $(VERSION) $(BUILD)

# A compiler that needs only libc. It exports no symbol, so the LLVM that libclang loads stays apart from its own.
STANDALONE      := $(BUILD)/standalone
LLVM_COMPONENTS := x86 nvptx aarch64 passes linker bitreader irreader analysis
STATIC_LIBRARIES = $(shell $(LLVM_CONFIG) --link-static --ldflags --libs $(LLVM_COMPONENTS)) \
                   -lyaml -lyajl_s -ldeflate -lz -lzstd -lstdc++

standalone: $(STANDALONE)/fxc $(STANDALONE)/THIRD-PARTY-NOTICES

$(STANDALONE)/fxc: $(BUILD)/objects/cmd/main.o $(BUILD)/objects/packaging/old_glibc.o $(BUILD)/libfxc.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -s -static-libgcc -Wl,--build-id,--gc-sections,--dependency-file=$(BUILD)/standalone.inputs \
	    -Wl,--wrap=arc4random,--wrap=_dl_find_object $(LDFLAGS) $^ \
	    -Wl,-Bstatic $(STATIC_LIBRARIES) -Wl,-Bdynamic -lm -ldl -pthread -o $@

$(STANDALONE)/THIRD-PARTY-NOTICES: $(STANDALONE)/fxc packaging/notices.py
	$(PYTHON) packaging/notices.py $(BUILD)/standalone.inputs $(shell $(LLVM_CONFIG) --includedir) $@

WHEEL_TOOLS := $(BUILD)/wheel-environment/bin

$(WHEEL_TOOLS)/auditwheel: packaging/requirements.txt
	$(PYTHON) -m venv --clear $(BUILD)/wheel-environment
	$(WHEEL_TOOLS)/pip install --quiet --requirement $<
	@touch $@

# auditwheel works out the tag. With no patcher, it fails if the compiler needs a library that a user may lack.
wheel: standalone $(WHEEL_TOOLS)/auditwheel
	rm -rf $(BUILD)/untagged-wheel $(BUILD)/fxc-*.whl
	+FXC_BUILD=$(BUILD) $(WHEEL_TOOLS)/pip wheel --quiet --no-deps --wheel-dir $(BUILD)/untagged-wheel .
	$(WHEEL_TOOLS)/auditwheel repair --patcher none --wheel-dir $(BUILD) $(BUILD)/untagged-wheel/*.whl

# Outside the checkout, since it holds a whole system.
BARE_ROOT ?= /var/tmp/fxc-bare-debian

test-install: $(BUILD)/fxc deb wheel
	scripts/install-packages debootstrap
	BARE_ROOT=$(BARE_ROOT) $(PYTEST) $(INSTALL_FLAGS) $(wildcard test/install/check_*.py)
