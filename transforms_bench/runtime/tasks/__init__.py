"""The steps of the built-in tasks, and the cases of `kernels`."""
