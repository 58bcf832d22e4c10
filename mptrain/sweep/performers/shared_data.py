"""Loaded data on its way between processes: a pickle, and descriptors for all that is large."""

import contextlib
import functools
import io
import os
import pickle
import socket
import weakref
from multiprocessing.connection import Connection
from typing import Any, Self

# Past these, the data is mostly private memory, and each performer may as well load its own.
MAX_BYTES = 2**28
MAX_DESCRIPTORS = 128


class SharedDataset:
    """Loaded data in shared memory, kept alive by its descriptors. `open` needs its content."""

    def __init__(self, content: bytes, descriptors: list[int]) -> None:
        self.content = content
        self.descriptors = descriptors
        for descriptor in descriptors:
            weakref.finalize(self, os.close, descriptor)

    @classmethod
    def pack(cls, data: Any) -> Self:
        import msgspec
        import numpy as np

        from mptrain.data.arrays.access import FileArray
        from mptrain.runtime.segment import segment_of

        descriptors: dict[int, int] = {}

        class Packer(pickle.Pickler):
            def reducer_override(self, item: Any) -> Any:
                # msgspec omits a default by identity, so a copy of one would change a model file.
                if not isinstance(item, msgspec.Struct):
                    return NotImplemented
                values = [(f, getattr(item, f.name)) for f in msgspec.structs.fields(item)]
                given = {f.name: value for f, value in values if value is not f.default}
                return functools.partial(type(item), **given), ()

            def persistent_id(self, item: Any) -> tuple[Any, ...] | None:
                if isinstance(item, FileArray):
                    place = descriptors.setdefault(item.descriptor, len(descriptors))
                    return place, None, (item.name, item.shape, item.dtype.str, item.offset)
                if isinstance(item, np.ndarray) and (segment := segment_of(item)) is not None:
                    place = descriptors.setdefault(segment.descriptor, len(descriptors))
                    offset = item.ctypes.data - np.frombuffer(segment, np.uint8).ctypes.data
                    return place, len(segment), (item.shape, item.dtype.str, offset)
                return None

        class Limited(io.BytesIO):
            def write(self, piece: Any) -> int:
                if self.tell() + memoryview(piece).nbytes > MAX_BYTES:
                    raise pickle.PicklingError
                return super().write(piece)

        content = Limited()
        with contextlib.suppress(pickle.PicklingError):
            Packer(content, 5).dump(data)
            if len(descriptors) <= MAX_DESCRIPTORS:
                return cls(content.getvalue(), [os.dup(number) for number in descriptors])
        return cls(b"", [])

    def open(self) -> Any:
        import numpy as np

        from mptrain.data.arrays.access import FileArray
        from mptrain.runtime.segment import Segment

        descriptors = self.descriptors
        segments: dict[int, Segment] = {}

        class Opener(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                place, size, facts = reference
                if size is None:
                    with open(descriptors[place], "rb", closefd=False) as file:
                        lazy = FileArray(file, *facts[1:])
                    lazy.name = facts[0]
                    return lazy
                if place not in segments:
                    segments[place] = Segment.adopt(os.dup(descriptors[place]), size)
                shape, dtype, offset = facts
                array = np.ndarray(shape, dtype, segments[place], offset)
                array.flags.writeable = False
                return array

        return Opener(io.BytesIO(self.content)).load()


def send(channel: Connection, *message: Any, dataset: SharedDataset | None = None) -> None:
    attached = (dataset.content, len(dataset.descriptors)) if dataset else None
    channel.send((message, attached))
    if dataset and dataset.descriptors:
        with socket.socket(fileno=os.dup(channel.fileno())) as carrier:
            socket.send_fds(carrier, [b"."], dataset.descriptors)


def receive(channel: Connection) -> tuple[tuple[Any, ...], SharedDataset | None]:
    message, attached = channel.recv()
    if not attached:
        return message, None
    content, count = attached
    with socket.socket(fileno=os.dup(channel.fileno())) as carrier:
        dataset = SharedDataset(content, socket.recv_fds(carrier, 1, count)[1] if count else [])
    if len(dataset.descriptors) < count:
        raise EOFError
    return message, dataset
