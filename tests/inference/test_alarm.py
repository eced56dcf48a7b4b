import pytest

from firemlops import Alarm

FIRE = "F"


@pytest.mark.parametrize(
    ("pattern", "alarms", "event_count"),
    [
        ("F....F.F.....", ".............", 0),
        ("..F.FF.......", ".....FF......", 1),
        ("FFF.....FFF..", "..FFF.....FFF", 1),
        ("FFF" + "." * 12 + "FFF", "..FFF" + "." * 12 + "F", 2),
    ],
)
def test_an_alarm_needs_three_of_five_and_a_short_gap_stays_one_event(pattern, alarms, event_count):
    alarm, event_numbers = Alarm(quiet_seconds=10), set()
    for second, (symbol, expected) in enumerate(zip(pattern, alarms, strict=True)):
        assert alarm.update(symbol == FIRE, second) == (expected == FIRE)
        event_numbers |= {alarm.event.number} if alarm.event else set()
    assert len(event_numbers) == event_count
