"""Errors, devices, metrics, and the checked fronts of the kernels."""
