"""What can be counted of GPU kernels without a GPU. See docs/reference/gpu-performance.md."""
