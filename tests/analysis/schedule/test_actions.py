import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.analysis.schedule import Action, Schedule, ScheduleError, check_csv

numbers = st.integers(0, 999_999)
compute = st.builds(Action, numbers, st.sampled_from("FBIW"), numbers)
actions = st.one_of(
    compute,
    st.builds(Action, numbers, st.sampled_from(["SEND_F", "RECV_F", "SEND_B", "RECV_B"]), numbers),
    st.builds(Action, numbers, st.sampled_from(["UNSHARD", "RESHARD", "REDUCE_GRAD"])),
    st.tuples(compute, compute).map(lambda parts: Action(None, "OVERLAP_F_B", parts=parts)),
)


def test_the_text_form_is_pytorchs():
    parts = Action(0, "F", 7), Action(7, "B", 3)
    assert Action.parse("(0F7;7B3)OVERLAP_F_B") == Action(None, "OVERLAP_F_B", parts=parts)
    assert Action.parse(" 12SEND_B3 ") == Action(12, "SEND_B", 3)
    assert str(Action(0, "UNSHARD")) == "0UNSHARD"


@given(actions)
def test_an_action_survives_its_text(action):
    assert Action.parse(str(action)) == action


@given(st.lists(st.lists(actions, min_size=1, max_size=5), min_size=1, max_size=3))
def test_a_schedule_survives_its_csv(rows):
    rows[0].append(Action(0, "I", 0))  # Without any I, a B and its W are the old dialect.
    schedule = Schedule(tuple(map(tuple, rows)))
    assert Schedule.from_csv(schedule.to_csv()) == schedule


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0F1junk", "junk 'junk' after the action 0F1"),
        ("0F", "lacks a microbatch"),
        ("0UNSHARD1", "for the whole stage"),
        ("2BW0", "old BW dialect"),
        ("0X1", "not an action"),
        ("\N{ARABIC-INDIC DIGIT ONE}F0", "not an action"),
        ("1000000F0", "out of range"),
        ("9" * 5000 + "F0", "not an action"),
        ("(0F0)OVERLAP_F_B", "two or more compute actions"),
        ("(0F0;0SEND_F0)OVERLAP_F_B", "two or more compute actions"),
        ("(" * 5000 + "0F0;0B0)OVERLAP_F_B", "not an action"),
    ],
    ids=lambda value: value[:20],
)
def test_other_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(ScheduleError, match=cause) as caught:
        Action.parse(text)
    assert len(str(caught.value)) < 200


TOKENS = [*'0011,,,\n\n;\t"()# -', "0F0", "1F0", "0B0", "1I0", "1W0", "0BW0", "0SEND_F0"]
TOKENS += ["1RECV_F0", "0UNSHARD", "(0F1;0B0)OVERLAP_F_B", "rank 0", "rank 1", ":", "\ufeff", "x"]


@given(st.lists(st.sampled_from(TOKENS), max_size=25).map("".join))
def test_any_text_gives_a_report_or_one_clear_error(text):
    try:
        report = check_csv(text)
    except ScheduleError as error:
        assert "\n" not in str(error)
    else:
        assert not report.valid or Schedule.from_csv(text).rows
