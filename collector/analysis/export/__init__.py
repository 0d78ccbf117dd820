"""Converts dumps for other tools. Each writer takes open binary files."""

from collector.analysis.etdump.encode import write_etdump
from collector.analysis.export.npz import write_npz
from collector.analysis.export.perfetto import write_perfetto
from collector.analysis.export.tables import event_schema, event_table, write_csv, write_parquet

__all__ = [
    "event_schema",
    "event_table",
    "write_csv",
    "write_etdump",
    "write_npz",
    "write_parquet",
    "write_perfetto",
]
