"""PyTorch pipeline schedules: read from CSV or from the ranks' traces, checked, and drawn."""

from collector.analysis.schedule.actions import Action, ScheduleError
from collector.analysis.schedule.checking import Report, check_csv
from collector.analysis.schedule.findings import Finding
from collector.analysis.schedule.model import Schedule
from collector.analysis.schedule.sources import draw, from_traces, looks_like_schedule

__all__ = [
    "Action",
    "Finding",
    "Report",
    "Schedule",
    "ScheduleError",
    "check_csv",
    "draw",
    "from_traces",
    "looks_like_schedule",
]
