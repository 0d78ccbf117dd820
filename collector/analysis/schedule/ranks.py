"""Puts the traces of a job's ranks in pipeline order, and says which are missing."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from collector.analysis.schedule.actions import ScheduleError, keys
from collector.analysis.schedule.findings import NoteHandler, listing
from collector.analysis.schedule.profiler import RankTrace


def line_up(
    traces: Sequence[RankTrace], on_note: NoteHandler
) -> tuple[dict[int, RankTrace], str | None]:
    """One pipeline's traces by rank, and a sentence on what they lack, if anything."""
    first = traces[0]
    by_rank: dict[int, RankTrace] = {}
    for trace in traces:
        rank = _rank(trace)
        if by_rank.setdefault(rank, trace) != trace:
            raise ScheduleError(
                f"{by_rank[rank].name} and {trace.name} are both rank {rank}; "
                "give the traces of one run, with one for each rank"
            )
        if trace.gpipe != first.gpipe or len({trace.world_size, first.world_size} - {None}) > 1:
            raise ScheduleError(
                f"{first.name} and {trace.name} are from different jobs: "
                "their labels or their world sizes differ"
            )
    by_rank = dict(sorted(by_rank.items()))
    pipeline, lack = _gpipe(by_rank) if first.gpipe else _multi_stage(by_rank)
    if spare := [rank for rank in by_rank if rank not in pipeline]:
        on_note(f"left out {listing('rank', spare, len(spare))}: another copy of the pipeline")
    return pipeline, lack


def _rank(trace: RankTrace) -> int:
    if trace.rank is not None:
        return trace.rank
    if trace.gpipe:
        raise ScheduleError(
            f"{trace.name} names neither its rank (distributedInfo.rank) nor its stages; "
            "start the profiler after init_process_group"
        )
    # In looped and in V-shaped pipelines alike, a rank's first stage has the rank's number.
    return min(_stages(trace))


def _stages(trace: RankTrace) -> frozenset[int]:
    return frozenset(key[0] for span in trace.spans for key in keys(span.action))


def _gpipe(by_rank: dict[int, RankTrace]) -> tuple[dict[int, RankTrace], str | None]:
    """A rank's stage is its position in the pipeline's process group."""
    first = next(iter(by_rank.values()))
    group = first.group or range(max(first.world_size or 0, max(by_rank) + 1))
    pipeline = {
        rank: _at_stage(by_rank[rank], stage) for stage, rank in enumerate(group) if rank in by_rank
    }
    return pipeline, _missing_ranks(group, by_rank)


def _at_stage(trace: RankTrace, stage: int) -> RankTrace:
    spans = (replace(span, action=replace(span.action, stage=stage)) for span in trace.spans)
    return replace(trace, spans=tuple(spans))


def _multi_stage(by_rank: dict[int, RankTrace]) -> tuple[dict[int, RankTrace], str | None]:
    """The labels tell whether the pipeline is whole, however many more ranks the job has."""
    first = next(iter(by_rank.values()))
    pipeline: dict[int, RankTrace] = {}
    held: set[int] = set()
    last = 0
    for rank in sorted(by_rank, key=lambda rank: rank not in first.group):
        trace = by_rank[rank]
        stages = _stages(trace)
        if not stages <= held:
            pipeline[rank] = trace
            held |= stages
            actions = (span.action for span in trace.spans)
            onward = ((a.stage or 0) + 1 for a in actions if a.kind in ("SEND_F", "RECV_B"))
            last = max(last, *stages, *onward)
    pipeline = dict(sorted(pipeline.items()))
    if len(held) == last + 1:
        return pipeline, None
    absent = listing("stage", (s for s in range(last + 1) if s not in held), last + 1 - len(held))
    ranks = _missing_ranks(first.group or range(first.world_size or 0), by_rank)
    return pipeline, f"{ranks or 'a rank is missing'}, so no trace runs {absent}"


def _missing_ranks(group: Sequence[int], present: Collection[int]) -> str | None:
    missing = [rank for rank in group if rank not in present]
    if not missing:
        return None
    verb = "is" if len(missing) == 1 else "are"
    return f"{listing('rank', missing, len(missing))} of {len(group)} {verb} missing"
