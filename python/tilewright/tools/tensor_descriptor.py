"""`TensorDescriptor`, in the module from which kernels for Triton import it."""

from tilewright.runtime.descriptor import TensorDescriptor

__all__ = ["TensorDescriptor"]
