from types import SimpleNamespace

import pytest

from distrl.metrics.counters import Counters
from distrl.training.duration import LongRunNotice
from tests.support import resolved


def notice_of(preset, *overrides):
    config, task = resolved(preset, *overrides)
    counters, said = Counters(config.run, None, float), []
    directory = SimpleNamespace(log=said.append)
    context = SimpleNamespace(config=config, task=task, counters=counters, directory=directory)
    return LongRunNotice(context), counters, said


@pytest.mark.parametrize(("budget", "notices"), [("run.steps=5e8", 1), ("run.minutes=60", 0)])
def test_a_large_network_on_a_cpu_is_warned_of_before_any_step(budget, notices):
    notice, _, said = notice_of("pong", "network.kind=impala", budget)
    notice.check_before_start()
    assert len(said) == notices and all("days here" in text for text in said)


@pytest.mark.parametrize(
    ("steps", "expected"), [(86_400 * 300, ["This run will take about 3.0 days"]), (10**6, [])]
)
def test_the_measured_speed_gives_one_notice(steps, expected):
    notice, counters, said = notice_of("cartpole", f"run.steps={steps}")
    counters.is_warm = True
    for _ in range(40):
        notice.check_speed()
        counters.total.seconds += 1
        counters.total.samples += 800  # for 100 steps
    assert [text.partition(" here")[0] for text in said] == expected
