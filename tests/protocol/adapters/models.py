"""A scripted model for LangChain. The Agents SDK ships its own."""

from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedChatModel(BaseChatModel):
    respond: Callable = lambda messages: AIMessage("Noted.")
    prompts: list = []  # noqa: RUF012 - pydantic copies it

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.prompts.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])
