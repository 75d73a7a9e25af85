# Its loops touch every weight many times, and vectorise only if a comparison may not trap.
$(BUILD)/objects/passes/quantize/blocks.o: override CFLAGS += -O3 -fno-trapping-math
