"""fxc.h in ctypes."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

from fxc._errors import CancelledError, Error, InputError, LoadError

API_VERSION = 1
AUTO, CPU, CUDA = 0, 1, 2
INPUT, OUTPUT, STATE = 0, 1, 2
MUTATED, SCALAR, LATE_SIZES = 1, 2, 4

# By the names that PyTorch and NumPy share: DLPack's code, and the bits.
TYPE_CODES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
}
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}

_EXCEPTIONS: dict[int, type[Error]] = {1: InputError, 4: LoadError, 5: LoadError, 7: CancelledError}


class Message(Structure):
    _fields_ = [("text", c_char * 1024)]

    def exception(self, status: int) -> Error:
        return _EXCEPTIONS.get(status, Error)(self.text.decode(errors="replace"))


class DataType(Structure):
    _fields_ = [("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)]


class Device(Structure):
    _fields_ = [("type", c_int32), ("id", c_int32)]


class Tensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", Device),
        ("ndim", c_int32),
        ("dtype", DataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class TensorInfo(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("dtype", DataType),
        ("ndim", c_int32),
        ("shape", POINTER(c_int64)),
        ("typical_shape", POINTER(c_int64)),
        ("shape_text", POINTER(c_char_p)),
        ("typical_value", c_int64),
        ("flags", c_uint32),
    ]


class ModelOptions(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("variant", c_char_p),
        ("weights_path", c_char_p),
        ("threads", c_int32),
        ("checking", c_int32),
    ]


PrintFunction = CFUNCTYPE(None, c_char_p)  # leaves out the context, which follows
CancelPoll = CFUNCTYPE(c_int, c_void_p)


class InstanceOptions(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("threads", c_int32),
        ("checking", c_int32),
        ("print", PrintFunction),
        ("print_context", c_void_p),
        ("collectives", c_void_p),
        ("pool", c_void_p),
        ("should_cancel", CancelPoll),
        ("cancel_context", c_void_p),
    ]


class Api(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("version", c_uint32),
        ("tensor_count", CFUNCTYPE(c_int32, c_int)),
        ("tensor_info", CFUNCTYPE(POINTER(TensorInfo), c_int, c_int32)),
        ("describe", CFUNCTYPE(c_char_p)),
        ("load_model", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
        ("release_model", CFUNCTYPE(None, c_void_p)),
        ("model_device", CFUNCTYPE(Device, c_void_p)),
        ("model_variant", CFUNCTYPE(c_char_p, c_void_p)),
        ("create_instance", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
        ("destroy_instance", CFUNCTYPE(None, c_void_p)),
        ("infer_outputs", CFUNCTYPE(c_int, c_void_p, c_void_p, c_int32, c_void_p, c_int32, c_void_p)),
        ("run", CFUNCTYPE(c_int, c_void_p, c_void_p, c_int32, c_void_p, c_int32, c_void_p, c_void_p)),
        ("synchronize", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_output", CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_void_p)),
        ("copy_output", CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_void_p)),
        ("get_state", CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_void_p)),
        ("set_state", CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_void_p)),
        ("reset_state", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("seed", CFUNCTYPE(c_int, c_void_p, c_uint64, c_void_p)),
        ("observe_launches", c_void_p),
        ("entry_name", CFUNCTYPE(c_char_p)),
        ("entry_at", CFUNCTYPE(c_void_p, c_int32)),
        ("find_entry", c_void_p),
        ("create_pool", CFUNCTYPE(c_int, c_int32, c_void_p, c_void_p)),
        ("release_pool", CFUNCTYPE(None, c_void_p)),
        ("cancel", CFUNCTYPE(None, c_void_p)),
        ("workspace_bytes", CFUNCTYPE(c_int, c_void_p, c_void_p, c_int32, c_void_p, c_void_p)),
        ("lend_workspace", CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p)),
    ]

    def has(self, function: str) -> bool:
        """An older library's table ends sooner."""
        return bool(getattr(Api, function).offset < self.struct_size)


Entry = CFUNCTYPE(POINTER(Api), c_uint32)
