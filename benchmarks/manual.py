"""Writes measured figures into the manual."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def fill(page: str, sections: dict[str, str]) -> None:
    """Puts each text between the page's `<!-- NAME -->` and the next `<!-- end -->`."""
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, body in sections.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{mark}{body}\n{rest[rest.index('<!-- end -->') :]}"
    (DOCS / page).write_text(text, encoding="utf-8")
