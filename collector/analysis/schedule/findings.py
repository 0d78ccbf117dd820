"""What is wrong with a schedule and where, in the terms of the user's spreadsheet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

NoteHandler = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Finding:
    """`row` counts from 1 and `column` from A. Both are None if no one cell is at fault."""

    rule: str
    message: str
    row: int | None = None
    column: str | None = None

    def __str__(self) -> str:
        if self.row is None:
            return self.message
        return f"row {self.row}, column {self.column}: {self.message}"


def finding_at(rule: str, message: str, row: int, column: int) -> Finding:
    """A finding at a row and a column that count from 0."""
    return Finding(rule, message, row + 1, column_name(column))


def column_name(index: int) -> str:
    name = ""
    while index >= 0:
        index, letter = divmod(index, 26)
        name = chr(ord("A") + letter) + name
        index -= 1
    return name


def in_file_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.row or 0, len(f.column or ""), f.column or ""))


def listing(noun: str, numbers: Iterable[int], count: int) -> str:
    """`rank 1`, `ranks 1, 2` or `ranks 1, 2, 3, 4, 5 and 9 more`. Takes only what it shows."""
    shown = [str(number) for _, number in zip(range(min(count, 5)), numbers, strict=False)]
    more = f" and {count - len(shown)} more" if count > len(shown) else ""
    plural = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{noun}{plural} {', '.join(shown)}{more}"


def ignore_note(note: str) -> None:
    """The `NoteHandler` of a caller who gave none."""
