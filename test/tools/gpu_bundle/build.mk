# Precompiled models, with a script that checks and times them on a GPU. See docs/internals/gpu-bundle.md.

BUNDLE_FLAGS ?= --arch sm_80,sm_86,sm_90

.PHONY: gpu-bundle
gpu-bundle: $(BUILD)/fxc
	PYTHONPATH=test/support:test/tools $(PYTHON) -m gpu_bundle.pack $< $(BUILD)/fxc-gpu-bundle.tar.xz --flags='$(BUNDLE_FLAGS)'
