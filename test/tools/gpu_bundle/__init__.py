"""Precompiled models, and a script that checks and times them on a GPU. See docs/reference/gpu-performance.md."""
