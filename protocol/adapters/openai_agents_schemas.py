"""What the OpenAI Agents SDK sends to a model beside the input items."""

from typing import Any

from agents import Agent, AgentOutputSchema, AgentOutputSchemaBase, FunctionTool, RunContextWrapper, handoff
from agents.run import CallModelData

from recentd.protocol.adapters.overhead import function_schema


async def request_extras(call: CallModelData[Any]) -> list[object]:
    """The instructions and schemas. A tool that a function enables is taken to be enabled."""
    agent = call.agent
    parts: list[object] = [call.model_data.instructions or ""]
    served = await agent.get_mcp_tools(RunContextWrapper(call.context)) if agent.mcp_servers else []
    for tool in [*agent.tools, *served]:
        if isinstance(tool, FunctionTool) and tool.is_enabled and not tool.defer_loading:
            parts.append(function_schema(tool.name, tool.description, tool.params_json_schema))
    for target in agent.handoffs:
        transfer = handoff(target) if isinstance(target, Agent) else target
        parts.append(function_schema(transfer.tool_name, transfer.tool_description, transfer.input_json_schema))
    if (output := agent.output_type) is not None:
        schema = output if isinstance(output, AgentOutputSchemaBase) else AgentOutputSchema(output)
        parts.append("" if schema.is_plain_text() else schema.json_schema())
    return parts
