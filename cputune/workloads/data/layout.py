"""Copies of arrays that lie in memory as the originals do.

A column of a matrix may take twenty times as long to read as the packed copy that pickle makes.
"""

import sys
from typing import Any, NamedTuple


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    writeable: bool

    @classmethod
    def of(cls, array: Any) -> "Layout":
        return cls(array.shape, array.strides, array.dtype, array.flags.writeable)

    def _reaches(self) -> list[int]:
        return [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]

    @property
    def span_bytes(self) -> int:
        """From the lowest byte to the highest, with the gaps."""
        return int(sum(map(abs, self._reaches())) + self.dtype.itemsize)

    def over(self, span: Any) -> Any:
        import numpy

        first = -sum(reach for reach in self._reaches() if reach < 0)
        return numpy.ndarray(self.shape, self.dtype, span, first, self.strides)


def span_of(array: Any) -> Any:
    """The bytes that a non-empty array reaches over, as a view."""
    numpy = sys.modules["numpy"]
    lowest = [slice(-1, None) if stride < 0 else slice(1) for stride in array.strides]
    start = numpy.asarray(array)[(*lowest, ...)].reshape(1).view("u1")
    return numpy.lib.stride_tricks.as_strided(start, (Layout.of(array).span_bytes,), (1,))


def is_strided(array: Any) -> bool:
    """Whether it has a layout that a plain copy would lose, and that can be made again."""
    packed = array.flags.c_contiguous or array.flags.f_contiguous
    return not packed and not array.dtype.hasobject


def _distinct(array: Any) -> Any:
    """A view without the repeats of a broadcast."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def contents(array: Any) -> Any:
    """What `rebuild` needs of a strided array. What lies in its gaps is left out if possible."""
    elements = _distinct(sys.modules["numpy"].asarray(array))
    # The elements of sliding windows overlap, and may be many times the memory that holds them.
    overlapping = Layout.of(array).span_bytes < elements.nbytes
    return span_of(array).tobytes() if overlapping else elements.copy()


def rebuild(layout: Layout, data: Any) -> Any:
    import numpy

    if isinstance(data, numpy.ndarray):
        array = layout.over(numpy.zeros(layout.span_bytes, "u1"))
        _distinct(array)[...] = data
    else:
        array = layout.over(bytearray(data))
    array.flags.writeable = layout.writeable
    return array


def copy_array(array: Any) -> Any:
    """A plain ndarray with the same elements and strides."""
    if is_strided(array):
        return rebuild(Layout.of(array), contents(array))
    return sys.modules["numpy"].array(array, order="K")


def copy_tensor(tensor: Any) -> Any:
    twin = tensor.detach()
    plain = str(twin.layout) == "torch.strided" and not (twin.is_nested or twin.is_quantized)
    if plain and not twin.is_contiguous():
        shape, strides = twin.shape, twin.stride()
        span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        twin = twin.as_strided((span,), (1,)).clone().as_strided(shape, strides).detach()
    else:
        twin = twin.clone()
    return twin.requires_grad_(tensor.requires_grad)
