"""Precompiled models, and a script that checks and times them on a GPU. See docs/internals/gpu-bundle.md."""
