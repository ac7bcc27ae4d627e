"""Puts what wrapped models keep on a worker into its extra, beside the caller's."""

import json
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

# Holds the caller's extra as text, so that an export can read the rest whatever that is.
_ENVELOPE = "kvtrain_extra"

Tensors = dict[str, dict[str, Any]]
"""By name: `dtype`, `shape` and `base64`, from which `kvtrain checkpoint export` copies them."""


@dataclass(frozen=True)
class Saved:
    tensors: Tensors
    rest: str
    # Keys that hold no part of the model.
    omitted_keys: list[str]


class CheckpointHook(Protocol):
    """The part of a model's training that lives on this worker."""

    has_stepped: bool
    # Whether a restarted worker needs its state from the others, and so enters only at its join.
    admits_workers: bool

    def saved(self) -> Saved: ...

    def loaded(
        self, tensors: Tensors, rest: str | None, optimizer_state: bool, strict: bool
    ) -> None: ...


class CheckpointHooks:
    """Those of one store, by a name that is the same in the next run. It keeps none alive."""

    def __init__(self) -> None:
        self._named = weakref.WeakValueDictionary[str, CheckpointHook]()

    def add(self, name: str, hook: CheckpointHook) -> None:
        self._named[name] = hook

    def __iter__(self) -> Iterator[CheckpointHook]:
        return iter(list(self._named.values()))

    def may_admit(self) -> bool:
        """Whether restarted workers may enter at any barrier or join of the store."""
        return not any(hook.admits_workers for hook in self)

    def pack(self, extra: Any) -> str:
        text = json.dumps(extra)
        if not self._named and not _is_envelope(extra):
            return text
        saved = {name: hook.saved() for name, hook in self._named.items()}
        own = extra if type(extra) is dict else {}
        return json.dumps(
            {
                _ENVELOPE: text,
                "model_metadata": own.get("model_metadata", {}),
                "exported_names": own.get("exported_names", {}),
                "omitted_keys": [key for each in saved.values() for key in each.omitted_keys],
                "tensors": {
                    name: tensor for each in saved.values() for name, tensor in each.tensors.items()
                },
                "wrapped": {name: each.rest for name, each in saved.items()},
            }
        )

    def unpack(
        self, text: str, refresh: bool, optimizer_state: bool = True, strict: bool = True
    ) -> Any:
        """Returns the caller's extra."""
        extra = json.loads(text)
        envelope = extra if _is_envelope(extra) else {"tensors": {}, "wrapped": {}}
        tensors, wrapped = (
            {current_name(name): value for name, value in envelope[part].items()}
            for part in ("tensors", "wrapped")
        )
        for name, hook in list(self._named.items()) if refresh else []:
            hook.loaded(tensors, wrapped.get(name), optimizer_state, strict)
        return json.loads(extra[_ENVELOPE]) if _is_envelope(extra) else extra


def current_name(saved: str) -> str:
    """Release 0.1 saved the tensors of a model from `torch.compile` under its wrapper's names."""
    return saved.replace("_orig_mod.", "")


def _is_envelope(extra: Any) -> bool:
    return isinstance(extra, dict) and _ENVELOPE in extra
