"""The examples in the manual run as they are printed."""

import re

from collector.analysis import export
from tests.support import needs
from tests.support.dumps import case, read_case


def example(page, language):
    text = (needs.ROOT / "docs" / page).read_text()
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_python_example_finds_the_difference(tmp_path, monkeypatch, capsys):
    for name in ("good", "bad"):
        (tmp_path / name).symlink_to(case(f"nan_{name}"))
    monkeypatch.chdir(tmp_path)
    exec(example("analysis.md", "python"))
    assert "'instruction_id': 6" in capsys.readouterr().out


def test_the_query_counts_each_kernel_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("events.parquet", "wb") as file:
        export.write_parquet([read_case("profile_only")], file)
    rows = needs.module("duckdb").sql(example("analysis-export.md", "sql")).fetchall()
    assert [round(seconds * 1e9) for _, _, seconds in rows] == [778110, 53550, 15584]


def test_every_column_is_described():
    text = (needs.ROOT / "docs" / "analysis-export.md").read_text()
    assert [name for name in export.event_schema().names if f"`{name}`" not in text] == []
