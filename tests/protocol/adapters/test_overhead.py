import json
import uuid

import pytest

from recentd.actors.compaction.tokens import count
from recentd.protocol import history_tools
from recentd.protocol.adapters.overhead import overhead

SAMPLES = {
    "schemas": json.dumps(history_tools("chat")),
    "ids": json.dumps({"enum": [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(50)]}),
    "english": "You are a careful assistant. Look an order up before you promise a refund, and answer briefly.",
    "russian": "Найди заказ, прежде чем обещать возврат денег, и отвечай коротко.",
    "chinese": "在承诺退款之前，请先查询订单，并简短地回答。",
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_errs_high_but_not_twofold(kind):
    assert count(SAMPLES[kind]) <= overhead([SAMPLES[kind]], {}) < 2 * count(SAMPLES[kind])


def test_the_estimate_is_scaled_and_added_to_the_callers_own():
    assert overhead(["one two"], {"token_scale": 2, "overhead": 10}) == 14
