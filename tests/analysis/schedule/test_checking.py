import json

import pytest

from collector.analysis.schedule import check_csv
from tests.support import needs
from tests.support.schedules import CLEAN, saved, saved_forms

PLAIN = "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n"
COMMS = (
    "0UNSHARD,0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1,0REDUCE_GRAD,0RESHARD\n"
    "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1,1REDUCE_GRAD\n"
)


def findings(text, **sizes):
    return [f"{f.rule}: {f}" for f in check_csv(text, **sizes).findings]


def test_the_public_schedules_get_pytorchs_verdicts():
    folder = needs.shared("corpus/public/schedules")
    verdicts = json.loads((folder / "torch-2.13-verdicts.json").read_text())
    assert len(verdicts) == 9
    for name, verdict in verdicts.items():
        report = check_csv((folder / name).read_bytes())
        if verdict.startswith("valid"):
            sizes = f"ranks={report.ranks} stages={report.stages}"
            assert verdict == f"valid {sizes} microbatches={report.microbatches}"
            assert report.findings == ()
        else:
            (finding,) = report.findings
            assert (finding.rule, finding.row, finding.column) == ("dialect", 1, "L")


@pytest.mark.parametrize(
    "text", [PLAIN, COMMS, CLEAN, "0F0,1F0,(0F1;1B0)OVERLAP_F_B,0B0,1F1,1B1,0B1"]
)
def test_a_sound_schedule_has_no_findings_or_notes(text):
    report = check_csv(text)
    assert (report.valid, report.findings, report.notes) == (True, (), ())


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (PLAIN, "0F1", "0F1junk", "syntax: row 1, column B: junk 'junk' after the action 0F1"),
        (PLAIN, "1B1", "1B1,1F0", "repeat: row 2, column E: 1F0 repeats row 2, column A"),
        (PLAIN, "0B1", "0B1,0I1,0W1", "repeat: row 1, column E: 0I1 repeats the backward of 0B1"),
        (PLAIN, "1B1", "1B1,1F7", "range: row 2, column E: microbatch 7 of 1F7 is out of range"),
        (PLAIN, "1F0,1B0", "1B0,1F0", "order: row 2, column A: 1B0 comes before 1F0 (row 2, col"),
        (PLAIN, "0B1", "0W1,0I1", "order: row 1, column D: 0W1 comes before 0I1"),
        (PLAIN, "1F0,1B0,1F1", "1F1,1F0,1B0", "loss: row 2, column A: 1F1 comes before 1F0"),
        (PLAIN, "0B1", "0I1", "missing: row 1, column D: 0I1 has no 0W1"),
        (PLAIN, ",0B1", "", "missing: row 1, column B: 0F1 has no backward"),
        (
            PLAIN,
            ",1F1,1B1",
            "",
            "missing: row 2, column A: stage 1 has no forward for microbatch 1",
        ),
        (PLAIN, ",0B1\n1F0,1B0,1F1,1B1", "\n1F0,1B0,1F1,1B1,0B1", "placement: row 2, column E"),
        ("0F0,0B0\n1F0,1B0", "1", "999999", "missing: row 2, column A: no rank runs stages 1, 2"),
        ("0F0,1F0,1B0,0B0", "0F0,1F0", "1F0,0F0", "order: row 1, column A: 1F0 comes before 0F0"),
        (COMMS, "0SEND_F1,", "", "unmatched: row 2, column E: 1RECV_F1 is unmatched: rank 0 has"),
        (COMMS, "0RECV_B1,", "", "unmatched: row 2, column H: 1SEND_B1 is unmatched"),
        (COMMS, "1F1,", "1F1,1SEND_F1,", "unmatched: row 2, column G: 1SEND_F1 is unmatched"),
        (
            COMMS.replace("0SEND_F1,", ""),
            "1RECV_F1,",
            "",
            "unmatched: row 2, column E: 1F1 gets no",
        ),
        (COMMS, "0F1,0SEND_F1", "0SEND_F1,0F1", "order: row 1, column D: 0SEND_F1 comes before"),
        (COMMS, "1RECV_F1,1F1", "1F1,1RECV_F1", "order: row 2, column E: 1F1 comes before 1RECV"),
        (COMMS, "0RECV_B0,0B0,0RECV_B1", "0RECV_B1,0RECV_B0,0B0", "crossed: row 1, column F"),
        (COMMS, "0B1,0REDUCE_GRAD", "0REDUCE_GRAD,0B1", "order: row 1, column J: 0B1 comes after"),
        (COMMS, "0B0,", "0RESHARD,0B0,", "sharding: row 1, column H: 0B0 needs 0UNSHARD"),
        (COMMS, "0B0,", "0UNSHARD,0B0,", "sharding: row 1, column G: 0UNSHARD finds stage 0"),
        (COMMS, "0F1,", "0F1,,", "format: row 1, column E: not PyTorch's format: empty cells"),
        (PLAIN, "1B1", "1b1", "format: row 2, column D: not PyTorch's format: lower case"),
    ],
    ids=lambda value: value[:24],
)
def test_one_slip_gives_one_finding_at_its_cell(text, old, new, expected):
    (finding,) = findings(text.replace(old, new))
    assert finding.startswith(expected)


def test_a_deadlock_names_who_waits_for_whom_and_not_the_bystanders():
    text = "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n2F0,2B0,2F1,2B1\n"
    assert findings(text) == [
        "deadlock: row 1, column B: deadlock: rank 0 waits at 0B0 for 1B0 (row 2, column C); "
        "rank 1 waits at 1F1 for 0F1 (row 1, column C)"
    ]
    assert check_csv(text).idle_shares == ()


def test_a_send_that_comes_too_late_is_a_deadlock():
    text = "0F0,0RECV_B0,0B0,0SEND_F0\n1RECV_F0,1F0,1B0,1SEND_B0\n"
    (finding,) = findings(text)
    assert "rank 1 waits at 1F0 for 0SEND_F0 (row 1, column D)" in finding


def test_an_early_receive_does_not_block():
    assert findings("0RECV_B0,0F0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0\n") == []


@pytest.mark.parametrize(
    ("form", "cell"),
    [("everything", (5, "F")), ("sorted-backwards", (1, "F")), ("ranks-as-columns", (6, "C"))],
)
def test_a_finding_names_the_cell_that_the_user_sees(form, cell):
    report = check_csv(saved_forms(CLEAN.replace("1B1", "1B1X"))[form])
    assert [(f.row, f.column) for f in report.findings if f.rule == "syntax"] == [cell]


@pytest.mark.parametrize(("slot", "column"), [(25, "Z"), (26, "AA"), (701, "ZZ"), (702, "AAA")])
def test_columns_are_lettered_as_in_a_spreadsheet(slot, column):
    assert check_csv("0F0,0B0" + "," * (slot - 1) + "x").findings[0].column == column


def test_the_jobs_own_sizes_can_be_given():
    assert findings(PLAIN, ranks=2, stages=2, microbatches=2) == []
    assert findings(PLAIN, ranks=3) == [
        "range: the job has 3 ranks, but the schedule has rows for 2"
    ]
    assert "no rank runs stage 2" in findings(PLAIN, stages=3)[0]
    assert "stage 1 is out of range" in findings(PLAIN, stages=1)[0]
    assert "microbatch 1 of 0F1 is out of range" in findings(PLAIN, microbatches=1)[0]
    assert "microbatches 2, 3, 4, 5, 6 and" in findings(PLAIN, microbatches=10**15)[0]


@pytest.mark.parametrize(("ranks", "microbatches"), [(1, 3), (2, 4), (8, 5)])
def test_gpipes_idle_share_is_the_known_fraction(ranks, microbatches):
    rows = [[f"{r}{kind}{m}" for kind in "FB" for m in range(microbatches)] for r in range(ranks)]
    share = (ranks - 1) / (microbatches + ranks - 1)
    assert check_csv(saved(rows)).idle_shares == pytest.approx([share] * ranks)


def test_a_rank_with_more_stages_idles_less():
    assert check_csv("0F0,1F0,1B0,0B0\n2F0,2B0").idle_shares == pytest.approx([1 / 3, 2 / 3])
