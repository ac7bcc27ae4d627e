"""Which of PyTorch's tensors have their values in memory that native code can use."""

import sys
from typing import Any


def is_tensor(value: Any) -> bool:
    # Nobody has a tensor without having imported torch.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def check_tensor(tensor: Any, what: str) -> None:
    """Raises a `TypeError`, led by `what`, for a tensor whose pointer leads to no values."""
    if flaw := _flaw_of(tensor):
        raise TypeError(f"{what} {flaw}")


def check_dense(tensor: Any, what: str) -> None:
    """As `check_tensor`, and refuses the sparse layouts too."""
    check_tensor(tensor, what)
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"{what} has the layout {tensor.layout}; convert it with .to_dense()")


def is_lazy(tensor: Any) -> bool:
    """Whether it is a view whose values are not those in memory, but computed when read."""
    return bool(tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())


def resolved(tensor: Any) -> Any:
    """The tensor, or a copy of it if it is lazy."""
    return tensor.detach().clone() if is_lazy(tensor) else tensor


def note_write(tensor: Any) -> None:
    """Raises the tensor's version, so that autograd refuses a graph that saved its old values."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def _flaw_of(tensor: Any) -> str | None:
    torch, kind = sys.modules["torch"], type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if kind.__name__ == "DTensor":
            return (
                "is a DTensor, as from FSDP, whose values are spread over processes; "
                "use its full_tensor() or to_local()"
            )
        return f"is a {kind.__name__}, which does not keep its values as a plain tensor does"
    if torch.nn.parameter.is_lazy(tensor):
        return "belongs to a lazy module, and has no values before the first forward pass"
    if tensor.is_meta:
        return "is on the meta device, and has no values"
    if tensor.is_nested:
        return "is a nested tensor, whose parts differ in shape"
    if tensor.is_quantized:
        return "is quantized; convert it with .dequantize()"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "is inside a transform such as vmap or grad, and has no memory of its own"
    if tensor.layout == torch.strided and _outruns_storage(tensor):
        return "has had its memory freed, as FSDP does between passes"
    return None


def _outruns_storage(tensor: Any) -> bool:
    if (count := tensor.numel()) == 0 or tensor._is_zerotensor():
        return False
    if not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        count = 1 + sum((size - 1) * stride for size, stride in steps)
    end = (tensor.storage_offset() + count) * tensor.element_size()
    return bool(end > tensor.untyped_storage().nbytes())
