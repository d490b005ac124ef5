"""Shared foundations: errors, devices, storage, metrics, and the wrappers that validate the kernels' arguments."""
