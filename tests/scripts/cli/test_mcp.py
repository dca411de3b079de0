"""`recentd mcp`, through the official SDK's client."""

import contextlib

from mcp import ClientSession, StdioServerParameters, stdio_client

from recentd.protocol import Client
from tests.scripts.cli.conftest import COMMAND, dialogue


@contextlib.asynccontextmanager
async def session(*arguments, **environment):
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp", *arguments], env=environment)
    async with stdio_client(server) as streams, ClientSession(*streams) as connected:
        await connected.initialize()
        yield connected


async def call(server, tool, *, fails=False, **arguments):
    result = await server.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return result.content[0].text


async def test_it_reads_a_named_conversation_and_its_branches_and_no_other(daemon, client, name):
    mine, branch, other = f"gw/local/{name}", f"gw/local/{name}~1", f"gw/local/{name}-2"
    for conversation, topic in [(mine, "parcel"), (branch, "letter"), (other, "secret")]:
        client.conversation(conversation).append(dialogue(4, topic))
    async with session(mine, "--socket", str(daemon.socket)) as server:
        assert [tool.name for tool in (await server.list_tools()).tools] == ["search_history", "read_message"]
        newest = await call(server, "read_message", seq=2, offset=0)
        assert "The letter numbered 1" in newest
        assert newest.endswith(f"try: {mine}]")
        assert "[seq 3" in await call(server, "search_history", query="parcel 14", conversation=mine)
        assert "No message matches" in await call(server, "search_history", query="secret")
        assert "no such conversation" in await call(server, "read_message", seq=1, conversation=other, fails=True)
        assert "no message 9" in await call(server, "read_message", seq=9, fails=True)


async def test_inside_a_run_it_reads_nothing_of_earlier_runs(start_daemon):
    daemon = start_daemon()
    with Client(daemon.socket) as client:
        client.conversation("gw/local/earlier").append(dialogue(2, "secret"))
        daemon.restart()
        async with session(RECENTD_RUN=str(daemon.socket)) as server:
            assert "nothing is stored" in await call(server, "read_message", seq=1, fails=True)
            client.conversation("gw/local/now").append(dialogue(2))
            assert "The parcel numbered 0" in await call(server, "read_message", seq=1)
            await call(server, "read_message", seq=1, conversation="gw/local/earlier", fails=True)


def test_outside_a_run_it_needs_a_name(recentd):
    assert "name a conversation" in recentd("mcp", status=2).err
