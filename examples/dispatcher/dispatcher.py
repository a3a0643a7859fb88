"""A dispatcher that asks the sidecar before it runs a tool.

Each line of the input is a model's call, such as
{"tool": "query", "arguments": {"sql": "select 1"}}.
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

import psycopg


def post_to_sidecar(path: str, body: dict[str, Any]) -> Any:
    """Post to the check API. An error raises, so that nothing runs unchecked."""
    data = json.dumps(body, default=str).encode()
    headers = {"Content-Type": "application/json"}
    with urlopen(Request(os.environ["REMIT_URL"] + path, data, headers)) as response:
        return json.load(response)


def run_sql(account: str, sql: str) -> object:
    """Both tools are this function. They differ in the account that they are given."""
    with psycopg.connect(account) as connection:
        cursor = connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else cursor.statusmessage


def dispatch_call(tool: str, arguments: dict[str, Any]) -> Any:
    """Return what the model should see of a call."""
    call = {"server": "notes", "tool": tool, "arguments": arguments}
    verdict = post_to_sidecar("/v1/check", call)
    if not verdict["allowed"]:
        return {"result": verdict["message"], "isError": True}
    try:
        outcome = {"result": run_sql(verdict["credential"], **verdict["arguments"])}
    except psycopg.Error as error:
        outcome = {"result": str(error), "isError": True}
    return post_to_sidecar(f"/v1/calls/{verdict['call']}/result", outcome)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(dispatch_call(**json.loads(line))), flush=True)
