"""Where the benchmarks of tables find kvtrain, and where their figures go."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import manual

BUILD = Path(__file__).parents[2] / "build/release"
KVTRAIN = BUILD / "bin/kvtrain"


def fill(mark: str, rows: list[list[str]], page: str = "tables.md") -> None:
    """Prints a table, and puts it between the page's `<!-- mark -->` and `<!-- end -->`."""
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]
    print(table := "\n".join(lines), flush=True)
    manual.fill(page, {mark: table})
