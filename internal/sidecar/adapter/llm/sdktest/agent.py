"""Plays each prompt given as an argument through every tool loop of the official Python SDKs."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import anthropic
import openai

HEADERS = {"Remit-User": '{"sub": "s1001"}'}
claude = anthropic.Anthropic(default_headers=HEADERS, max_retries=0)
gpt = openai.OpenAI(default_headers=HEADERS, max_retries=0)

executed_calls: list[str] = []


def record_call(call: str) -> str:
    executed_calls.append(call)
    return call


def read_notes(owner: str, days: int) -> str:
    """Read someone's recent notes."""
    return record_call(f"read_notes {owner} {days}")


def whoami() -> str:
    """Name the user."""
    return record_call("whoami")


def purge_all() -> str:
    """Delete everything."""
    return record_call("purge_all")


FUNCTIONS: dict[str, Callable[..., str]] = {
    "read_notes": read_notes,
    "whoami": whoami,
    "purge_all": purge_all,
}
RUNNABLE = [anthropic.beta_tool(function) for function in FUNCTIONS.values()]
DEFINITIONS: list[Any] = [
    {"name": tool.name, "parameters": tool.input_schema, "strict": True}
    for tool in RUNNABLE
]

# A loop takes the conversation so far, ending in a prompt. It extends that and returns the last text.
Loop = Callable[[list[Any], bool], str]


def run_messages_loop(history: list[Any], stream: bool) -> str:
    while True:
        request: Any = {
            "model": "m",
            "max_tokens": 99,
            "messages": history,
            "tools": [t.to_dict() for t in RUNNABLE],
        }
        if stream:
            with claude.messages.stream(**request) as events:
                response = events.get_final_message()
        else:
            response = claude.messages.create(**request)
        history.append({"role": "assistant", "content": response.content})
        if response.stop_reason != "tool_use":
            return "".join(
                block.text for block in response.content if block.type == "text"
            )
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": FUNCTIONS[block.name](**block.input),
            }
            for block in response.content
            if block.type == "tool_use"
        ]
        history.append({"role": "user", "content": results})


def run_tool_runner_loop(history: list[Any], stream: bool) -> str:
    runner: Any = claude.beta.messages.tool_runner(
        model="m", max_tokens=99, messages=list(history), tools=RUNNABLE, stream=stream
    )
    for step in runner:
        response = step.get_final_message() if stream else step
        history.append({"role": "assistant", "content": response.content})
        if results := runner.generate_tool_call_response():
            history.append(results)
    return "".join(block.text for block in response.content if block.type == "text")


def run_chat_loop(history: list[Any], stream: bool) -> str:
    tools = [{"type": "function", "function": definition} for definition in DEFINITIONS]
    while True:
        request: Any = {"model": "m", "messages": history, "tools": tools}
        if stream:
            with gpt.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as events:
                try:
                    choice: Any = events.get_final_completion().choices[0]
                except openai.LengthFinishReasonError as error:
                    choice = error.completion.choices[0]
        else:
            choice = gpt.chat.completions.create(**request).choices[0]
        history.append(choice.message)
        if choice.finish_reason != "tool_calls":
            return choice.message.content or ""
        for call in choice.message.tool_calls or []:
            result = FUNCTIONS[call.function.name](
                **json.loads(call.function.arguments)
            )
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def run_responses_loop(history: list[Any], stream: bool, stored: bool = False) -> str:
    """With stored, the history holds the id of the last response and only the items that follow it."""
    tools = [{"type": "function", **definition} for definition in DEFINITIONS]
    while True:
        request: Any = {"model": "m", "input": history, "tools": tools}
        if isinstance(history[0], str):
            request.update(previous_response_id=history[0], input=history[1:])
        if stream:
            with gpt.responses.stream(**request) as events:
                # get_final_response raises an error for an incomplete response.
                final_event: Any = list(events)[-1]
                response = final_event.response
        else:
            response = gpt.responses.create(**request)
        history[:] = [response.id] if stored else [*history, *response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return str(response.output_text)
        for call in calls:
            result = FUNCTIONS[call.name](**json.loads(call.arguments))
            history.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": result,
                }
            )


LOOPS: dict[str, Loop] = {
    "messages": run_messages_loop,
    "tool runner": run_tool_runner_loop,
    "chat": run_chat_loop,
    "responses": run_responses_loop,
    "stored responses": partial(run_responses_loop, stored=True),
}


def main() -> None:
    for name, loop in LOOPS.items():
        for stream in (False, True):
            for prompt in sys.argv[1:]:
                executed_calls.clear()
                history: list[Any] = [{"role": "user", "content": prompt}]
                text = loop(history, stream)
                history.append({"role": "user", "content": "Thanks."})
                report = {
                    "loop": name,
                    "stream": stream,
                    "prompt": prompt,
                    "text": text,
                    "nextText": loop(history, stream),
                    "ran": executed_calls,
                }
                print(json.dumps(report))


if __name__ == "__main__":
    main()
