"""Reads and writes safetensors files, for tests that make one checkpoint from another."""

import json
import struct
from pathlib import Path
from typing import NamedTuple


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes

    def widened(self) -> "Tensor":
        """The same values in f32, from bf16."""
        assert self.dtype == "BF16"
        pairs = (self.data[at : at + 2] for at in range(0, len(self.data), 2))
        return Tensor("F32", self.shape, b"".join(b"\0\0" + pair for pair in pairs))

    def starting_with(self, value: float) -> "Tensor":
        wide = self if self.dtype == "F32" else self.widened()
        return wide._replace(data=struct.pack("<f", value) + wide.data[4:])


def read_tensors(path: Path) -> dict[str, Tensor]:
    stored = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", stored)[0]
    header, data = json.loads(stored[8:start]), stored[start:]
    header.pop("__metadata__", None)
    return {
        name: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.data
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def set_first_value(path: Path, name: str, value: float) -> None:
    tensors = read_tensors(path)
    write_tensors(path, tensors | {name: tensors[name].starting_with(value)})
