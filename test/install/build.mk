# Libraries against the real glibc 2.28, from conda-forge. It needs micromamba.

OLD_GLIBC := $(BUILD)/old-glibc

$(OLD_GLIBC)/installed:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
	    sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28
	@touch $@

.PHONY: test-old-glibc test-large-static
test-install: $(OLD_GLIBC)/installed
test-old-glibc: $(BUILD)/fxc $(OLD_GLIBC)/installed
	$(PYTEST) test/install/check_old_glibc.py

test-large-static: $(BUILD)/fxc
	$(PYTEST) test/install/check_large_static.py
