# Counts of the GPU kernels beside Triton's, from the simulator and ptxas. WORKLOADS picks some, as in 'matmul_5*'.
ARCHITECTURES ?= sm_80 sm_90a
.PHONY: bench-gpu-model
bench-gpu-model: all
	@set -ef; for architecture in $(ARCHITECTURES); do \
	    LD_LIBRARY_PATH=$(BUILD)/ptxsim PYTHONPATH=test/support:test/tools:test/tools/bench:runtime/python \
	    $(PYTHON) -m gpu_model $(BUILD)/fxc $(WORKLOADS) --arch $$architecture; \
	done

BENCH_LIMITS = $(BUILD)/bench-limits$(if $(filter --avx2,$(BENCH_FLAGS)),-avx2)
$(BUILD)/bench-limits $(BUILD)/bench-limits-avx2: test/tools/bench/cpu/limits.c
	@mkdir -p $(@D)
	$(CC) -O2 -march=$(if $(filter %-avx2,$@),x86-64-v3,native) -ffp-contract=fast -pthread $< -o $@

$(BUILD)/bench-first-result: test/tools/bench/cpu/first_result.c runtime/include/fxc.h
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -O2 $< -ldl -o $@

# The CPU benchmarks of docs/reference/performance.md; BENCH_FLAGS goes to each script. Freed memory is kept, or
# page faults are what gets timed. conda-forge's AOTInductor vectorises only when it finds Sleef loaded.
BENCH_PEERS := build/bench-packages
install_peers = scripts/install-bench-peers $(TORCH_PYTHON) $(BENCH_PEERS) $(1)
run_benchmark = MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296 PYTHONPATH=runtime/python:$(BENCH_PEERS) \
    PATH="$(abspath $(dir $(TORCH_PYTHON))):$$PATH" LD_PRELOAD="$(abspath $(wildcard $(dir $(TORCH_PYTHON))../lib/libsleef.so))" \
    $(TORCH_PYTHON) test/tools/bench/cpu/$(1).py --build $(BUILD) $(BENCH_FLAGS)

.PHONY: bench bench-peers bench-generation bench-sizes bench-sorting bench-training bench-fourier bench-deployment \
    bench-compile bench-reading
# One recipe, since under -j the goals would run at once and time each other.
bench: all $(BENCH_LIMITS) torch-environment
	@$(call install_peers,openvino gguf llama_cpp)
	@$(call run_benchmark,compare)
	@$(call run_benchmark,generation)
	@$(call run_benchmark,free_sizes)
	@$(call run_benchmark,sorting)
	@$(call run_benchmark,training)

bench-peers: all $(BENCH_LIMITS) torch-environment
	@$(call install_peers,openvino)
	@$(call run_benchmark,compare)

bench-generation: all torch-environment
	@$(call install_peers,gguf llama_cpp)
	@$(call run_benchmark,generation)

bench-sizes: all torch-environment
	@$(call run_benchmark,free_sizes)

bench-sorting: all torch-environment
	@$(call run_benchmark,sorting)

bench-training: all torch-environment
	@$(call run_benchmark,training)

bench-fourier: all torch-environment
	@$(call run_benchmark,fourier)

bench-deployment: all $(BUILD)/bench-first-result torch-environment
	@PYTHONPATH=runtime/python $(TORCH_PYTHON) test/tools/bench/cpu/deployment.py --build $(BUILD) $(BENCH_FLAGS)

bench-compile: all
	@$(PYTHON) test/tools/bench/compile_scaling.py --fxc $(BUILD)/fxc

bench-reading: $(BUILD)/fxc
	@$(PYTHON) test/tools/bench/reading_scaling.py --fxc $<

# How much of the all-reduces of a backward pass is left at its end. MPIRUN can spread the ranks over machines.
MPIRUN ?= mpirun -n 2
.PHONY: bench-overlap
bench-overlap: $(BUILD)/bench-overlap/ranks
	@$(MPIRUN) $<

$(BUILD)/bench-overlap/ranks: $(BUILD)/fxc test/tools/bench/overlap/ranks.c test/tools/bench/overlap/step.py \
                              runtime/include/fxc_mpi.h
	@mkdir -p $(@D)
	PYTHONPATH=test/support $(PYTHON) test/tools/bench/overlap/step.py >$(@D)/step.graph
	$< compile $(@D)/step.graph -o $(@D)/step.so --target cpu --cpu native --bucket-megabytes 4
	mpicc -O2 -Iruntime/include test/tools/bench/overlap/ranks.c $(abspath $(@D))/step.so -o $@
