"""The protocol, which is all the SDK's. Its low-level server lets us write each tool's schema as briefly as we can."""

from importlib.metadata import version
from pathlib import Path

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ledger.errors import UserError
from scripts.mcp_server.asking import ask, shortened
from scripts.mcp_server.tools import TOOLS

_ANSWERS_AT_ONCE = 2  # each is a process with DuckDB in it
_READ_ONLY = types.ToolAnnotations(read_only_hint=True)


async def serve(ledger: Path, with_names: bool) -> None:
    limiter = anyio.CapacityLimiter(_ANSWERS_AT_ONCE)

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=it.description, input_schema=it.schema, annotations=_READ_ONLY)
            for name, it in TOOLS.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        # A cancelled call is left to finish: a kill while it moves the inbox in could damage the ledger.
        question = (ledger, with_names, params.name, params.arguments or {})
        try:
            answer, is_error = await anyio.to_thread.run_sync(ask, *question, limiter=limiter), False
        except UserError as error:
            answer, is_error = str(error), True
        return types.CallToolResult(content=[types.TextContent(text=shortened(answer))], is_error=is_error)

    server = Server("cacheprof", version=version("cacheprof"), on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
