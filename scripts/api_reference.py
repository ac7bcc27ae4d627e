"""Writes docs/api.md from the package's docstrings. It reads the source, and imports none of it."""

from pathlib import Path

import griffe
import griffe2md  # type: ignore[import-untyped]
import jinja2
import mdformat

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"

# A module's section starts with these, and ends with its exceptions.
_FIRST = ["create", "KVStore", "Table", "Optimizer"]
# Users get these from a call, so their constructors are left out.
_NOT_CONSTRUCTED = ["Future", "KVStore", "Table"]

_CONFIG: griffe2md.ConfigDict = {
    "inherited_members": False,
    "line_length": 100,
    "members_order": "source",
    "show_if_no_docstring": False,
    "show_submodules": False,
    "summary": False,
}

# griffe2md's own templates link every type to an anchor that this page does not have.
_TEMPLATES = {
    "expression.md.jinja": "{{ expression }}",
    "docstring/parameters.md.jinja": (
        "{% for each in section.value %}\n- `{{ each.name }}`: {{ each.description }}{% endfor %}"
    ),
}

_HEAD = """\
# Python API reference

`make docs` generates this page from the docstrings. For an introduction, see [Python](python.md)
and [PyTorch](pytorch.md).
"""


def public_objects() -> dict[griffe.Module, list[griffe.Object | griffe.Alias]]:
    """Each module that has an `__all__`, with the classes and functions that it lists."""
    package = griffe.load(
        "kvtrain",
        search_paths=[ROOT / "python"],
        docstring_parser="google",
        allow_inspection=False,
        try_relative_path=False,
    )
    modules = [package, *sorted(package.modules.values(), key=lambda module: module.name)]
    return {
        module: [
            module[name]
            for name in sorted(map(str, module.exports), key=_position)
            if not name.startswith("_") and not module[name].is_module
        ]
        for module in modules
        if isinstance(module, griffe.Module) and module.exports
    }


def render() -> str:
    environment = griffe2md.prepare_env()
    environment.loader = jinja2.ChoiceLoader([jinja2.DictLoader(_TEMPLATES), environment.loader])
    contents, sections = [], []
    for module, members in public_objects().items():
        links = ", ".join(_link(member.name, member.path) for member in members)
        contents.append(f"- **{_link(module.path, module.path)}**: {links}")
        assert module.docstring, f"{module.path} has no docstring"
        sections.append(f"## `{module.path}`\n\n{module.docstring.value}")
        for member in members:
            if member.is_class:
                _choose_constructor(member)
            context = griffe2md.prepare_context(member, _CONFIG | {"heading_level": 3})
            template = environment.get_template(f"{member.kind.value}.md.jinja")
            sections.append(template.render(context))
    return mdformat.text("\n\n".join([_HEAD, "\n".join(contents), *sections]))


def _position(name: str) -> int:
    return _FIRST.index(name) if name in _FIRST else len(_FIRST) + name.endswith("Error")


def _choose_constructor(cls: griffe.Object | griffe.Alias) -> None:
    """griffe2md shows a class with the signature of its own `__init__`, and no inherited one."""
    target = cls.final_target if isinstance(cls, griffe.Alias) else cls
    if cls.name in _NOT_CONSTRUCTED:
        target.del_member("__init__")
    elif "__init__" in target.inherited_members:
        target.members["__init__"] = target.inherited_members["__init__"].final_target


def _link(text: str, path: str) -> str:
    return f"[`{text}`](#{path.replace('.', '').lower()})"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
