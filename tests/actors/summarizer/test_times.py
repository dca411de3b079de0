"""The summariser is told the zone of every time, wherever the daemon runs."""

import pytest

from recentd.protocol import Client
from recentd.scripts.fake_llm import FakeLLM
from recentd.scripts.testing.process import DaemonProcess
from tests.support.shapes import dialogue


@pytest.fixture(scope="module")
def far_east():
    with (
        FakeLLM() as llm,
        DaemonProcess(llm_url=llm.url, llm_model="fake", environment={"TZ": "LINT-14"}) as daemon,
        Client(daemon.socket) as client,
    ):
        yield llm, client


@pytest.mark.parametrize(("time", "zone"), [(None, "UTC"), ("2025-03-02T00:30:00+14:00", "UTC+14:00")])
def test_a_time_comes_with_its_zone(far_east, time, zone):
    llm, client = far_east
    chat, messages = client.conversation(zone), dialogue(6)
    chat.append(messages, times=time and [time] * len(messages))
    chat.compact()
    stored = chat.history().entries[0].time
    assert stored == time or stored.endswith("Z")
    assert f"<at>{stored[:10]} {stored[11:13]}h {zone}</at>" in llm.requests[-1].prompt
