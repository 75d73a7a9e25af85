# fxc with its tests and benchmarks, for a machine that has a GPU. See docs/internals/gpu-bundle.md.

BUNDLE_FLAGS    ?= --arch sm_80,sm_86,sm_90,sm_90a
BUNDLE          := $(BUILD)/fxc-gpu-bundle.tar.xz
BUNDLE_PACKAGES := $(BUILD)/bundle-packages

$(BUNDLE_PACKAGES): test/tools/gpu_bundle/requirements.txt
	rm -rf $@ $@.new
	$(PYTHON) -m venv $(BUILD)/bundle-environment
	$(BUILD)/bundle-environment/bin/pip install --quiet --no-deps --no-compile --target $@.new --requirement $<
	mv $@.new $@

.PHONY: gpu-bundle rehearse-gpu-bundle
gpu-bundle: standalone $(BUNDLE_PACKAGES)
	PYTHONPATH=test/support:test/tools $(PYTHON) -m gpu_bundle.pack $(STANDALONE)/fxc $(BUNDLE) --flags='$(BUNDLE_FLAGS)' \
	    --add $(STANDALONE)/THIRD-PARTY-NOTICES THIRD-PARTY-NOTICES --add $(BUNDLE_PACKAGES) packages \
	    --add $(BUILD)/objects/runtime.o build/objects/runtime.o

# It needs root, and takes minutes. REHEARSAL_FLAGS go to run.py in place of the usual samples.
rehearse-gpu-bundle: gpu-bundle $(BUILD)/ptxsim/libcuda.so.1 torch-environment
	scripts/install-packages debootstrap
	REUSE_ROOT=1 scripts/debian-root create $(BARE_ROOT) --variant=minbase --include=python3,python3-venv,gcc,libc6-dev
	@set -f; test/tools/gpu_bundle/rehearse $(BUNDLE) $(BUILD)/ptxsim/libcuda.so.1 $(BARE_ROOT) $(TORCH_PYTHON) \
	    $(REHEARSAL_FLAGS)
