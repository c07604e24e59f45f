"""Backward kernels that the compiler derives, and the launches that use them."""
