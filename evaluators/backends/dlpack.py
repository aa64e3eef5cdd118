"""Takes arrays in a GPU's memory from other libraries, and hands them back, through DLPack."""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.errors import ModelError

CUDA = 2  # DLPack's number for this kind of device.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_BOOL = 6
_NO_STREAM, _DEFAULT_STREAM = -1, 1  # As DLPack numbers them.


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`, which is how the content of a capsule named "dltensor" begins."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _content(capsule: object) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def is_on_gpu(value: object) -> bool:
    """Whether it is another library's array in a GPU's memory."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return bool(value.__dlpack_device__()[0] == CUDA)


def borrow(name: str, array: Any, device_id: int, stream: int) -> tuple[DeviceTensor, object]:
    """Return where the array lies, and what keeps it there. The stream waits for its writer."""
    if (own := array.__dlpack_device__()[1]) != device_id:
        raise ModelError(f"'{name}' is on cuda:{own}. Move it to cuda:{device_id}.")
    try:
        capsule = array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise ModelError(f"'{name}' cannot be shared: {error}") from None
    content = _content(capsule)
    shape = tuple(content.shape[: content.ndim]) if content.ndim else ()
    if content.strides and math.prod(shape):
        for axis, size in enumerate(shape):
            if size > 1 and content.strides[axis] != math.prod(shape[axis + 1 :]):
                raise ModelError(f"'{name}' is not contiguous. Make it so before the call.")
    kind = "bool" if content.code == _BOOL else f"{_KINDS.get(content.code)}{content.bits}"
    try:
        dtype = np.dtype(kind)
    except TypeError:
        raise ModelError(f"'{name}' has a type that the engine does not take. Cast it.") from None
    return DeviceTensor(content.data + content.byte_offset, shape, dtype), capsule


class DeviceArray:
    """An output in a GPU's memory, for `torch.from_dlpack`, `cupy.from_dlpack` or another `run`."""

    def __init__(
        self,
        tensor: DeviceTensor,
        device_id: int,
        release: Callable[[], None],
        hold_back: Callable[[int], None] | None = None,
    ) -> None:
        """`release` is called when neither this nor any array made from it is left.

        `hold_back` makes a stream wait for the values, if they may not be complete yet.
        """
        self._hold_back = hold_back
        self.shape = tensor.shape
        self.dtype = tensor.dtype
        self._device_id = device_id
        self._memory = (ctypes.c_uint8 * tensor.size_bytes).from_address(tensor.address)
        weakref.finalize(self._memory, release).atexit = False

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, cuda:{self._device_id})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Share it. Work that the caller then queues on `stream` waits for its values."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("It can only be shared as it is. Copy the array that you make of it.")
        if self._hold_back and stream != _NO_STREAM:
            self._hold_back(stream or _DEFAULT_STREAM)
        # NumPy writes the capsule, and keeps the memory alive for it. It never reads the values.
        capsule = np.ndarray(self.shape, self.dtype, memoryview(self._memory)).__dlpack__()
        content = _content(capsule)
        content.device_type = CUDA
        content.device_id = self._device_id
        return capsule
