# `make test-pretrained` builds docs/examples/pretrained, which downloads 600 MB, and compares it with PyTorch.
# It makes speech with espeak-ng and sox.

.PHONY: test-pretrained
test-pretrained: $(BUILD)/fxc $(TORCH_PYTHON)
	@mkdir -p $(BUILD)/pretrained
	FXC_TARGET=cpu FXC_CPU=native PYTHONPATH=$(abspath runtime/python) $(MAKE) -C $(BUILD)/pretrained \
	    -f $(abspath docs/examples/pretrained/Makefile) FXC=$(abspath $<) PYTHON=$(abspath $(wildcard $(TORCH_PYTHON))) \
	    all chat-int4
	$(WITH_TORCH) -m pytest -q test/pretrained/check_examples.py
