"""Puts back the idle cells that PyTorch's two interleaved schedules have in their CSV.

PyTorch drops idle cells before it runs a schedule, so no trace has them. For these schedules
they follow from the job's sizes, and restoring them lets the two files be compared.
"""

from collections.abc import Sequence

from collector.analysis.schedule.actions import Action, Key, keys

Cells = list[Action | None]


def restore_idle_cells(rows: Sequence[Sequence[Action]]) -> list[Cells]:
    """Rows of compute actions, padded if they have the shape of an interleaved schedule."""
    zero_bubble = any(action.kind == "I" for action in rows[0])
    padded = [_pad(row, rank, len(rows), zero_bubble) for rank, row in enumerate(rows)]
    if not all(padded):
        return [list(row) for row in rows]
    return _delay_forwards(padded) if zero_bubble else padded


def _pad(row: Sequence[Action], rank: int, ranks: int, zero_bubble: bool) -> Cells:
    """Empty unless the row is a warm-up, then forwards and backwards in turn, then a cool-down."""
    stages = {action.stage for action in row}
    if stages != set(range(rank, len(stages) * ranks, ranks)):
        return []
    forwards = sum(action.kind == "F" for action in row)
    microbatches = forwards // len(stages)
    per_round = microbatches // max(1, microbatches // ranks)
    later_ranks = ranks - 1 - rank
    warmup = (len(stages) - 1) * per_round + later_ranks * (1 if zero_bubble else 2)
    warmup = min(warmup, forwards)
    backward = "I" if zero_bubble else "B"
    shape = "F" * warmup + f"F{backward}" * (forwards - warmup) + backward * warmup
    if "".join(action.kind for action in row if action.kind != "W") != shape:
        return []
    pause = later_ranks if zero_bubble else len(stages) * ranks + 2 * later_ranks - warmup - rank
    cooldown = len(row) if zero_bubble else len(row) - warmup
    cells: Cells = [None] * rank
    for position, action in enumerate(row):
        cells += [None] * (pause if warmup and position == warmup else 0)
        cells += [None, action] if position >= cooldown else [action]
    return cells


def _delay_forwards(rows: list[Cells]) -> list[Cells]:
    """Moves each forward to a later column than the forward that feeds it."""
    result: list[Cells] = [[] for _ in rows]
    waiting = [row[::-1] for row in rows]
    done: set[Key] = set()
    while any(waiting):
        column = []
        for cells, pending in zip(result, waiting, strict=True):
            if pending:
                ready = _is_fed(pending[-1], done)
                cells.append(pending.pop() if ready else None)
                column += [cells[-1]] if ready else []
        if not column:
            return rows
        done.update(key for action in column if action for key in keys(action))
    return result


def _is_fed(action: Action | None, done: set[Key]) -> bool:
    if action is None or action.kind != "F" or not action.stage:
        return True
    return (action.stage - 1, "F", action.microbatch) in done
