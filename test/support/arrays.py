"""fxc's element types in NumPy, and safetensors files."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # NumPy has no such type, so this one only carries the bits
FLOAT8 = {name: np.dtype([(name, "u1")]) for name in ("f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz")}  # likewise
TYPES = {
    **FLOAT8,
    "bool": np.dtype(bool),
    "bf16": BFLOAT16,
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"c{8 * size}": np.dtype(f"c{size}") for size in (8, 16)},
}
_NAMES = {dtype: name for name, dtype in TYPES.items()}


def types_of(arrays: Mapping[str, Array]) -> dict[str, str]:
    """As a .graph file declares them."""
    return {name: f"{_NAMES[array.dtype]}{list(array.shape)}" for name, array in arrays.items()}


def to_bfloat16(values: Any) -> Array:
    """Rounds to f32 and then to nearest, ties to even."""
    values = np.asarray(values, np.float32)
    bits = np.where(np.isnan(values), np.uint32(0x7FC00000), values.view(np.uint32))
    return np.asarray((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(BFLOAT16)


def from_bfloat16(values: Array) -> Array:
    return np.asarray(values["bfloat16"].astype(np.uint32) << np.uint32(16)).view(np.float32)


def to_tf32(values: Array) -> Array:
    """Rounds f32 to nearest, with ties away from zero."""
    return np.asarray((values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


def cast(values: Any, dtype: Any) -> Array:
    """`astype`, from and to BFLOAT16 too."""
    values = np.asarray(values)
    values = from_bfloat16(values) if values.dtype == BFLOAT16 else values
    return to_bfloat16(values) if dtype == BFLOAT16 else values.astype(dtype)


def wide(*arrays: Array) -> list[Array]:
    return [cast(array, np.float64) for array in arrays]


def safetensors(tensors: Mapping[Any, Any], metadata: Mapping[str, str] | None = None) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    data = bytearray()
    for name, tensor in tensors.items():
        array = np.asarray(tensor)
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": _NAMES[array.dtype].upper(), "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def save_tensors(path: Path, tensors: Mapping[Any, Any]) -> Path:
    path.write_bytes(safetensors(tensors))
    return path


def load_tensors(path: Path | str) -> dict[str, Array]:
    contents = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header, data = json.loads(contents[8 : 8 + length]), contents[8 + length :]
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], TYPES[entry["dtype"].lower()]).reshape(entry["shape"])
        for name, entry in header.items()
    }
