"""Presents PyTorch's CPU tensors as those of the stand-in's GPUs (see tests/cuda/stand_in.h).

kvtrain runs unchanged. What is replaced is what torch tells it: where a tensor is, and the current
stream. Each operator on such a tensor is reported to the stand-in as work on that stream. Importing
this module patches torch for good, so only a process of its own may do so.
"""

import collections
import ctypes
import os
import sys
import threading
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import kvtrain

aten = torch.ops.aten
_DLPACK_CUDA = 2
_ALLOCATORS = {aten.empty_like, aten.new_empty, aten.new_empty_strided}
# Those whose result, or its shape, the host must wait for.
_READERS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten._unique2, aten.masked_select}


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64) for name in ("launches", "copies", "waits", "allocations", "frees")
    )


runtime = ctypes.CDLL(os.environ["KVTRAIN_TEST_STAND_IN"])
runtime.StandInCountsOf.restype = Counts
runtime.StandInTakeFaults.restype = ctypes.c_char_p
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# The GPU of each storage that is on one.
_gpus = {}
# By GPU, the operators that kvtrain's Python has issued.
_operators = collections.Counter()
# A test may set `handle`, to tell kvtrain of a stream that torch does not use.
reported_stream = threading.local()


def counts(gpu):
    """So far. The launches include torch's operators, and the waits its read-backs."""
    found = runtime.StandInCountsOf(gpu)
    launches = found.launches + _operators[gpu]
    return collections.Counter(launches=launches, copies=found.copies, waits=found.waits)


def take_faults():
    return sorted(set(runtime.StandInTakeFaults().decode().splitlines()))


def new_stream(gpu):
    stream = ctypes.c_void_p()
    runtime.cudaSetDevice(gpu)
    runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), 1)
    return stream.value


def gpu_of(tensor):
    has_storage = tensor.layout == torch.strided
    return _gpus.get(tensor.untyped_storage()._cdata) if has_storage else None


def move(tensor, gpu):
    """Makes the tensor's memory the GPU's, until torch frees it."""
    if tensor.layout == torch.strided and gpu_of(tensor) is None:
        storage = tensor.untyped_storage()
        _gpus[storage._cdata] = gpu
        address = ctypes.c_void_p(storage.data_ptr() if storage.nbytes() else None)
        if address:
            runtime.StandInAdopt(gpu, address, ctypes.c_size_t(storage.nbytes()))
        weakref.finalize(storage, _release, storage._cdata, address).atexit = False
        _touch(tensor, writes=True)
    return tensor


class Operators(TorchDispatchMode):
    """A thread that uses the GPUs' tensors does so within one."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        used = [each for each in _tensors((args, kwargs)) if gpu_of(each) is not None]
        if not used or func.is_view:
            return func(*args, **kwargs)
        gpu, kind = gpu_of(used[0]), func.overloadpacket
        if kind not in _ALLOCATORS:
            _operators[gpu] += _is_kvtrains()
            named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
            for argument in func._schema.arguments:
                writes = bool(argument.alias_info and argument.alias_info.is_write)
                for tensor in _tensors((named | kwargs).get(argument.name)):
                    _touch(tensor, writes)
        crosses = kind is aten.copy_ and len(used) == 1
        if kind in _READERS or (crosses and not any(args[2:])):
            _Stream(gpu).synchronize()
        result = func(*args, **kwargs)
        for tensor in [] if func._schema.is_mutable else _tensors(result):
            move(tensor, gpu)
        return result


class _Stream:
    def __init__(self, gpu):
        self._gpu = gpu
        self.cuda_stream = getattr(reported_stream, "handle", 0)

    def synchronize(self):
        runtime.cudaSetDevice(self._gpu)
        runtime.cudaStreamSynchronize(None)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _touch(tensor, writes):
    if (gpu := gpu_of(tensor)) is not None and tensor.untyped_storage().nbytes():
        address = ctypes.c_void_p(tensor.untyped_storage().data_ptr())
        runtime.StandInTouch(gpu, None, address, writes)


def _release(key, address):
    gpu = _gpus.pop(key)
    if address:
        runtime.StandInDisown(gpu, address)


def _is_kvtrains():
    """Whether kvtrain's Python issues the operator, and not the model or the wrapped optimizer."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if "/torch/optim/" in frame.f_code.co_filename:
            return False
        if frame.f_code.co_filename.startswith(os.path.dirname(kvtrain.__file__)):
            return True
    return False


def _cpu(tensor):
    if gpu_of(tensor) is None:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def _numpy(tensor, *, force=False, real=torch.Tensor.numpy):
    if gpu_of(tensor) is not None and not force:
        raise TypeError("a GPU's tensor cannot be read as a NumPy array")
    return real(_cpu(tensor), force=force)


def _to_dlpack(tensor, real=torch.utils.dlpack.to_dlpack):
    capsule = real(tensor)
    if (gpu := gpu_of(tensor)) is not None:
        # In a DLTensor, the device's type and number follow the pointer.
        device = _pointer_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(device)[:] = _DLPACK_CUDA, gpu
    return capsule


def _unpinned(*args, real=torch.empty, pin_memory=False, **kwargs):
    return real(*args, **kwargs)


torch.Tensor.is_cuda = property(lambda tensor: gpu_of(tensor) is not None)
torch.Tensor.is_cpu = property(lambda tensor: gpu_of(tensor) is None)
torch.Tensor.get_device = lambda tensor: -1 if gpu_of(tensor) is None else gpu_of(tensor)
torch.Tensor.cpu = _cpu
torch.Tensor.numpy = _numpy
torch.Tensor.tolist = lambda tensor, real=torch.Tensor.tolist: real(_cpu(tensor.detach()))
torch.empty = _unpinned
torch.cuda.current_stream = _Stream
torch.utils.dlpack.to_dlpack = _to_dlpack
