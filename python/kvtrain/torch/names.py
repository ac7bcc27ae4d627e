"""The names of a model's tensors, which do not depend on whether it is compiled."""

# The attribute in which `torch.compile` keeps the module that it wraps.
_WRAPPED = "_orig_mod"


def plain_name(name: str) -> str:
    """The name that a tensor would have if no module around it were compiled."""
    return ".".join(part for part in name.split(".") if part != _WRAPPED)
