import pytest

from recentd.actors.llm.embeddings import open_embeddings
from recentd.actors.llm.errors import EndpointFault
from tests.support.embeddings import embeddings_server


@pytest.mark.parametrize("packed", [True, False])
async def test_vectors_come_back_in_order_as_bytes(packed):
    with embeddings_server(packed=packed) as server:
        async with open_embeddings(server.url, "tiny", "made-up") as api:
            assert await api.embed(["parrot", "tea"]) == [bytes([0, 127, 0]), bytes([0, 0, 127])]
    assert server.requests[0][:2] == ("/v1/embeddings", "Bearer made-up")


async def test_a_reply_without_one_good_vector_for_each_text_is_a_fault():
    bad = [[], [[1]], [[1], [1, 2]], [[], []], ["AAA", "?"], ["AADAfw==", "AADAfw=="], [None, None], [[[1]], [[1]]]]
    with embeddings_server() as server:
        async with open_embeddings(server.url, "tiny", None) as api:
            for vectors in bad:
                server.reply = {"data": [{"embedding": vector} for vector in vectors]}
                with pytest.raises(EndpointFault):
                    await api.embed(["one", "two"])
