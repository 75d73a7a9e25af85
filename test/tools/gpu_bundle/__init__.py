"""fxc with its tests and benchmarks, for a machine that has a GPU. See docs/internals/gpu-bundle.md."""
