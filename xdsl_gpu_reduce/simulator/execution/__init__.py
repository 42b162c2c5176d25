"""Decodes regions and kernels into closures, and runs grids of them."""
