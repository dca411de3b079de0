"""A tool-using chat on Anthropic's Messages, with asyncio: `python anthropic_chat.py MODEL`, one question a line.

The SDK reads ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL; the client reads RECENTD_SOCKET.
"""

import asyncio
import sys

from anthropic import AsyncAnthropic
from anthropic.types import Message

from recentd.protocol import AsyncClient, AsyncConversation, history_tools


async def answer(llm: AsyncAnthropic, model: str, chat: AsyncConversation, question: str) -> Message:
    content: object = question
    while True:
        context = await chat.turn({"role": "user", "content": content})
        reply = await llm.messages.create(
            model=model,
            max_tokens=1_000,
            system=context.system,
            messages=context.dialogue,
            tools=history_tools("anthropic"),
        )
        # Claude counts more tokens than tiktoken does. Reporting the real count corrects the daemon's scale.
        usage = reply.usage
        counted = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        await chat.append(reply, input_tokens=counted)
        content = [
            {"type": "tool_result", "tool_use_id": block.id, "content": await chat.run_tool(block.name, block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not content:
            return reply


async def main(model: str) -> None:
    async with AsyncAnthropic() as llm, AsyncClient() as client:
        chat = client.conversation("anthropic-example")
        await chat.configure(budget=8_000, overhead=700)  # the tool definitions, and the prompt that comes with tools
        if (await chat.context()).seq == 0:
            await chat.append(
                {"role": "system", "content": "Be brief. Search the history for anything you cannot see."}
            )
        for question in sys.stdin:
            reply = await answer(llm, model, chat, question.strip())
            print("".join(block.text for block in reply.content if block.type == "text"))


asyncio.run(main(sys.argv[1]))
