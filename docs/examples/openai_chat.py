"""A tool-using chat on OpenAI's Chat Completions: `python openai_chat.py MODEL`, one question a line.

The SDK reads OPENAI_API_KEY and OPENAI_BASE_URL; the client reads RECENTD_SOCKET.
"""

import sys

from openai import OpenAI

from recentd.protocol import Client, history_tools

model = sys.argv[1]

with OpenAI() as llm, Client() as client:
    chat = client.conversation("openai-example")
    chat.configure(budget=8_000, overhead=250)  # the overhead is for the tool definitions
    if chat.context().seq == 0:
        chat.append({"role": "system", "content": "Be brief. Search the history for anything you cannot see."})

    for question in sys.stdin:
        new = [{"role": "user", "content": question.strip()}]
        while new:
            context = chat.turn(new)
            reply = llm.chat.completions.create(model=model, messages=context.messages, tools=history_tools("chat"))
            message = reply.choices[0].message
            chat.append(message, input_tokens=reply.usage.prompt_tokens if reply.usage else None)
            new = [
                {"role": "tool", "tool_call_id": call.id, "content": chat.run_tool(function.name, function.arguments)}
                for call in message.tool_calls or []
                if call.type == "function" and (function := call.function)
            ]
        print(message.content)
