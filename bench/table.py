"""Results as a Markdown table."""

from collections.abc import Mapping, Sequence
from typing import Any


def print_table(columns: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> None:
    """`columns` gives each heading's format. A column that no row has is left out."""
    used = {heading: form for heading, form in columns.items() if any(heading in row for row in rows)}
    lines = [list(used), *([format(row[h], form) if h in row else "" for h, form in used.items()] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")
