"""However a chunked body is cut into reads, the shortcut and h11 together give exactly its content."""

import random

import h11
import pytest

from recentd.actors.servers.http.shortcut import Shortcut

# Some look like chunks themselves.
CONTENTS = [b"data: one\n\n", b"1\r\na\r\n", b"1", b"3\r\n", b"\r\n", b"0\r\n\r\n", b"x" * 17]
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


async def relayed(head, reads):
    """The content, and how many reads went to h11. Stands in for httpx."""
    reads, pieces, slow_reads = iter(reads), [], 0

    async def read(_):
        return next(reads, b"")

    async def write(piece):
        pieces.append(piece)

    shortcut, parser = Shortcut(read, write), h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="GET", target="/", headers=[("host", "h")]))
    parser.receive_data(head)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(await shortcut.read(1 << 16))
            slow_reads += 1
        elif isinstance(event, h11.Data):
            shortcut.note_decoded(bytes(event.data))
            pieces.append(event.data)
    return b"".join(pieces), slow_reads


async def test_whole_chunks_skip_the_parser():
    assert await relayed(CHUNKED, map(chunk, [*CONTENTS * 9, b""])) == (b"".join(CONTENTS * 9), 2)


@pytest.mark.parametrize("chunked", [True, False])
async def test_the_content_is_the_same_wherever_the_reads_end(chunked):
    chance = random.Random(0)
    for _ in range(500):
        contents = chance.choices(CONTENTS, k=12)
        body = b"".join(map(chunk, [*contents, b""]))
        cuts = [at for at in range(1, len(body)) if chance.random() < (0.7 if body[at - 1] == ord("\n") else 0.03)]
        reads = [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        content, _ = await relayed(CHUNKED if chunked else b"HTTP/1.1 200 OK\r\n\r\n", reads)
        assert content == (b"".join(contents) if chunked else body)


async def test_a_body_that_breaks_off_is_still_an_error():
    with pytest.raises(h11.RemoteProtocolError):
        await relayed(CHUNKED, map(chunk, CONTENTS))
