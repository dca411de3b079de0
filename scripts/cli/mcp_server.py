"""The history tools as an MCP server, confined to some conversations."""

import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import trio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from recentd.protocol import Client, NotFound, history_tools
from recentd.protocol.errors import RecentdError
from recentd.scripts.cli.connect import listings

_CONVERSATION = {"type": "string", "description": "Leave this out, unless a result names another to try."}
_NAMED_OTHERS = 5


def serve(socket: str | None, names: Sequence[str]) -> None:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(definition) for definition in history_tools("anthropic")])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text = await trio.to_thread.run_sync(_answer, client, names, call.name, call.arguments or {})
        except RecentdError as error:
            text = f"Error: {error.message}"
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=text.startswith("Error:"))

    async def run() -> None:
        server = Server("recentd", version=version("recentd"), on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    with Client(socket) as client:
        trio.run(run)


def _tool(definition: dict[str, Any]) -> types.Tool:
    definition["input_schema"]["properties"]["conversation"] = _CONVERSATION
    return types.Tool(**definition, annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False))


def _answer(client: Client, names: Sequence[str], tool: str, arguments: Mapping[str, Any]) -> str:
    """MCP does not say which conversation calls. It is nearly always the one whose request came last."""
    reachable = _reachable(client, names)
    if not reachable:
        raise NotFound("nothing is stored yet, so nothing has been left out")
    chosen = arguments.get("conversation") or reachable[0]
    if chosen not in reachable:
        raise NotFound("there is no such conversation here; leave `conversation` out")
    text = client.conversation(chosen).run_tool(tool, arguments)
    if others := [name for name in reachable if name != chosen][:_NAMED_OTHERS]:
        text += f"\n\n[From conversation {chosen}. If that is not this one, try: {', '.join(others)}]"
    return text


def _reachable(client: Client, names: Sequence[str]) -> list[str]:
    """The most recently changed first."""
    if names:
        found = [each for name in names for each in listings(client, name) if _belongs(each.name, name)]
    else:  # the daemon started with the run, but its folder also holds earlier runs
        started = time.time() - client.status().uptime
        found = [each for each in listings(client, "gw/local/") if each.updated >= started]
    return list(dict.fromkeys(each.name for each in sorted(found, key=lambda each: -each.updated)))


def _belongs(stored: str, name: str) -> bool:
    return stored == name or (name.startswith("gw/") and stored.startswith(f"{name}~"))
