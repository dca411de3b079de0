import click
import pytest

from recentd.scripts.bench import corpus
from recentd.scripts.bench.loadtest.scenario import Burst, Kill, Scenario, load_scenario, shipped
from recentd.scripts.bench.loadtest.timeline import Timeline
from recentd.scripts.testing.validator import count_message


def test_every_shipped_scenario_loads():
    assert set(shipped()) == {"steady", "burst", "outage", "crashes", "many", "soak", "cluster"}
    assert all(load_scenario(name).description for name in shipped())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("conversatons = 3", "unknown key 'conversatons'; did you mean 'conversations'"),
        ("rate = 'fast'", "rate"),
        ("seconds = nan", "seconds"),
        ("seconds = ?", "line 1"),
        ("transcript = 'a.json'\nuser_tokens = 5", "either"),
        ("[policy]\nbugdet = 500", "did you mean 'budget'"),
        ("[policy]\nsoft = 0.9", "soft <= urgent"),
        ("[daemon]\nllm_concurency = 1", "did you mean 'llm_concurrency'"),
        ("[daemon]\ndata = 'elsewhere'", "unknown .daemon. key 'data'"),
        ("[[faults]]\nkind = 'outge'\nat = 1", "did you mean 'outage'"),
        ("[[faults]]\nkind = 'kill'\nat = 1\nsecond = 1", "unknown kill key 'second'; did you mean 'seconds'"),
        ("[[faults]]\nkind = 'outage'\nat = 1", "missing required field `seconds`"),
        ("[[faults]]\nkind = 'kill'\nat = 99", "past the end"),
        ("[[faults]]\nkind = 'kill'\nat = 1\ndaemon = 2", "no daemon 2"),
        ("[[faults]]\nkind = 'burst'\nat = 1\nseconds = 1\nrate = 9", "needs a `rate`"),
    ],
)
def test_a_mistake_in_a_scenario_is_named(tmp_path, text, complaint):
    file = tmp_path / "mine.toml"
    file.write_text(text)
    with pytest.raises(click.ClickException, match=f"mine.toml: .*{complaint}"):
        load_scenario(str(file))


def test_an_unknown_name_lists_the_shipped_scenarios():
    with pytest.raises(click.ClickException, match=r"stedy: no such file.*steady"):
        load_scenario("stedy")


def test_a_shorter_run_moves_its_faults_in_proportion():
    scenario = Scenario(seconds=40, faults=[Kill(at=20, seconds=8)])
    assert scenario.with_duration(10).faults == [Kill(at=5, seconds=2)]


def test_a_burst_starts_on_time_however_slow_the_pace_before_it():
    scenario = Scenario(rate=0.125, faults=[Burst(at=4, seconds=1, rate=2)])
    due = [0]
    for _ in range(3):
        due.append(scenario.due_after(due[-1]))
    assert due == [0, 4.25, 4.75, 9]


def test_latency_counts_from_when_a_turn_was_due():
    timeline = Timeline(seconds=1)
    timeline.add(due=0.125, done=0.875, tokens=10, degraded=True)
    first, *_, last = timeline.points()
    assert (first.latency_ms.median, first.turns_per_second) == (750, 0)
    assert (last.latency_ms, last.turns_per_second, last.degraded) == (None, 4, 1)


def test_generated_messages_have_the_sizes_that_were_asked_for():
    ring = corpus.sized(None).ring[:100]
    assert {tuple(round((count_message(message) - 4) / 10) for message in turn) for turn in ring} == {(6, 20)}
    assert len({turn[0]["content"] for turn in ring}) == len(ring)
