"""A model as the tensors of `model.safetensors`."""

import numpy as np
import numpy.typing as npt
import torch

from kvtrain.torch.embedding import TableModule

Exported = tuple[str, str, tuple[int, ...], npt.NDArray[np.uint8]]

_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
    torch.complex64: "C64",
}


def check_exportable(model: torch.nn.Module) -> None:
    for name, value in model.state_dict().items():
        if getattr(value, "dtype", None) not in _TYPE_NAMES or value.is_sparse:
            raise TypeError(f"{name!r} in the model's state_dict is nothing that safetensors holds")


def export(model: torch.nn.Module) -> list[Exported]:
    """The `state_dict` and each table's `NAME.ids` and `NAME.rows`, the widest types first."""
    tensors = dict(model.state_dict())
    for module in model.modules():
        if isinstance(module, TableModule):
            contents = module.table.contents()
            tensors[f"{module.table.name}.ids"] = torch.from_numpy(contents.ids)
            tensors[f"{module.table.name}.rows"] = torch.from_numpy(contents.rows)
    return [
        (name, _TYPE_NAMES[tensor.dtype], tuple(tensor.shape), _bytes_of(tensor))
        for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size())
    ]


def _bytes_of(tensor: torch.Tensor) -> npt.NDArray[np.uint8]:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.reshape(-1))
    return flat.view(torch.uint8).numpy()
