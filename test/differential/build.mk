# Comparisons with PyTorch. TORCH_PYTHON names an interpreter that has it; otherwise it is installed under build/.

TORCH_ENVIRONMENT ?= build/torch-environment
TORCH_PYTHON      ?= $(TORCH_ENVIRONMENT)/bin/python
RANDOM_GRAPHS     ?= 5000
WITH_TORCH         = FXC_BUILD=$(abspath $(BUILD)) $(TORCH_PYTHON)

$(TORCH_ENVIRONMENT)/bin/python:
	scripts/install-torch $(TORCH_ENVIRONMENT)

.PHONY: torch-environment test-torch test-random-graphs update-stored-graphs
torch-environment: $(TORCH_PYTHON)

test-torch: test-random-graphs test-archives
	$(WITH_TORCH) -m pytest -q -rs -m needs_torch test
	$(WITH_TORCH) test/differential/models.py
	$(WITH_TORCH) test/differential/backend.py
	$(WITH_TORCH) test/differential/operators.py
	$(WITH_TORCH) test/differential/quantization.py
	$(WITH_TORCH) test/differential/large_tensors.py

test-random-graphs: all $(TORCH_PYTHON)
	$(WITH_TORCH) test/differential/random_graphs.py --count $(RANDOM_GRAPHS) --text

# These two also run under PyTorch 2.6 to 2.8.
.PHONY: test-archives test-large-archive
test-archives: all $(TORCH_PYTHON)
	$(WITH_TORCH) test/differential/archives.py

test-large-archive: all $(TORCH_PYTHON)
	$(WITH_TORCH) test/differential/archives.py large

update-stored-graphs: $(TORCH_PYTHON)
	$(WITH_TORCH) test/differential/random_graphs.py --count 30 --store test/differential/stored_graphs

# The cache takes several gigabytes. ARCHITECTURES holds further arguments, such as `--again refused 'timm.*'`.
ARCHITECTURE_CACHE ?= build/architectures
.PHONY: test-architectures
test-architectures: all $(TORCH_PYTHON)
	$(WITH_TORCH) test/differential/architectures.py --cache $(ARCHITECTURE_CACHE) $(ARCHITECTURES)
