# Downloads, exports and compiles four models, and links a C program with each. The files go to the current folder,
# which need not be this one. PYTHON needs fxc, PyTorch, timm and transformers.

PYTHON   ?= python3
FXC      ?= fxc
CFLAGS   ?= -O2 -Wall
HERE     := $(dir $(lastword $(MAKEFILE_LIST)))
PROGRAMS := classify embed chat transcribe

.PHONY: all
all: $(PROGRAMS)

.SECONDARY:
%.pt2: $(HERE)export_%.py
	$(PYTHON) $<

transcribe.so: MODEL_FLAGS := --share-state
%.so: %.pt2 $(shell command -v $(FXC))
	+$(FXC) compile $< -o $@ $(MODEL_FLAGS)

$(PROGRAMS): %: $(HERE)%.c $(HERE)example.h %.so
	$(CC) $(CFLAGS) -I. $< ./$*.so -o $@

# `make chat-int4` is the same program with 4-bit weights. The library keeps its name, which chat.c uses.
QUANTIZED := int8 int4
$(QUANTIZED:%=%/chat.so): %/chat.so: chat.pt2 $(shell command -v $(FXC))
	@mkdir -p $*
	+$(FXC) compile $< -o $@ --quantize $*

$(QUANTIZED:%=chat-%): chat-%: $(HERE)chat.c $(HERE)example.h %/chat.so
	$(CC) $(CFLAGS) -I$* $< ./$*/chat.so -o $@
