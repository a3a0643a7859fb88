"""Usage: client.py URL TOOL...

Lists the tools with the official Python client, calls each TOOL, and prints what happens.
"""

import asyncio
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, tools: list[str]) -> None:
    async with (
        streamable_http_client(url) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        print("tools:", *(tool.name for tool in (await session.list_tools()).tools))
        for name in tools:
            result = await session.call_tool(name, {})
            denial = (result.meta or {}).get("toolremit.dev/refusal", {})
            print(f"{name}:", denial.get("reason") if result.isError else "ok")


asyncio.run(main(sys.argv[1], sys.argv[2:]))
