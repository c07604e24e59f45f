"""Calls the runtime's handlers as XLA does, without JAX. Structs are arrays of 64-bit words."""

import ctypes

import tilewright as tw

_Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_METADATA_EXTENSION = 1


def _struct(*fields):
    words = [field if isinstance(field, int) else ctypes.addressof(field) for field in fields]
    struct = (ctypes.c_uint64 * 24)(*words)
    struct.fields = fields
    return struct


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


class Handler:
    def __init__(self, run, platform):
        unwrap = ctypes.pythonapi.PyCapsule_GetPointer
        unwrap.restype, unwrap.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        self._handle = _Function(unwrap(tw._runtime.xla_handlers(run)[platform], None))

    def version(self, minor=None):
        """The handler's (major, minor), when XLA gives its own minor version or gives no API."""
        metadata = _struct()
        api = 0 if minor is None else _struct(0, 0, 0, 0, minor << 32)
        assert not self._handle(_struct(168, _struct(32, _METADATA_EXTENSION, 0, metadata), api))
        return metadata[3] & 0xFFFFFFFF, metadata[3] >> 32

    def call(self):
        """Runs call number 0, which has no buffers, on the default stream."""
        errors = []

        def keep_error(arguments):
            errors.append(ctypes.cast(arguments, ctypes.POINTER(ctypes.c_char_p))[2])

        create_error, get_stream = _Function(keep_error), _Function(lambda _: None)
        api = _struct(*[0] * 6, _address(create_error), 0, 0, 0, _address(get_stream))
        no_buffers, attributes = [0] * 5, [0, 0, 1, 0, 0, _struct(_struct(0, _struct(0)))]
        self._handle(_struct(168, 0, api, 0, 0, *no_buffers, *no_buffers, *attributes))
        assert not errors, errors
