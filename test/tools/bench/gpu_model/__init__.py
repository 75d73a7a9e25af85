"""What can be counted of GPU kernels without a GPU. See docs/gpu-performance.md."""
