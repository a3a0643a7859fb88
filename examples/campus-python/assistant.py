"""A campus assistant: an ordinary tool loop, with no permission code.

Usage: assistant.py USER ROLE, with one question on each line of the input.
"""

import json
import sys
import uuid
from collections.abc import Callable

from anthropic import Anthropic, beta_tool
from anthropic.types import MessageParam, ToolParam, ToolResultBlockParam

COURSES = {"CS101": "Introduction to Programming", "MATH201": "Linear Algebra"}
ENROLLMENTS = {("s1001", "CS101"), ("s1001", "MATH201"), ("s1002", "CS101")}


def search_courses(query: str) -> str:
    """Find courses by a word of their title."""
    return json.dumps(
        {key: title for key, title in COURSES.items() if query.lower() in title.lower()}
    )


def get_enrollments(student_id: str) -> str:
    """List the courses that a student is enrolled in."""
    return json.dumps(
        sorted(course for student, course in ENROLLMENTS if student == student_id)
    )


def get_roster(course_id: str) -> str:
    """List the students of a course."""
    return json.dumps(
        sorted(student for student, course in ENROLLMENTS if course == course_id)
    )


def cancel_enrollment(student_id: str, course_id: str) -> str:
    """Take a student off a course."""
    enrolled = (student_id, course_id) in ENROLLMENTS
    ENROLLMENTS.discard((student_id, course_id))
    return json.dumps({"cancelled": enrolled})


FUNCTIONS: dict[str, Callable[..., str]] = {
    "search_courses": search_courses,
    "get_enrollments": get_enrollments,
    "get_roster": get_roster,
    "cancel_enrollment": cancel_enrollment,
}
TOOLS: list[ToolParam] = [
    {"name": t.name, "description": t.description, "input_schema": t.input_schema}
    for t in map(beta_tool, FUNCTIONS.values())
]


def run_tool_loop(client: Anthropic, conversation: list[MessageParam]) -> None:
    """Call the model, and run the tools that it calls, until it calls none."""
    while True:
        with client.messages.stream(
            model="claude-sonnet-5-6",
            max_tokens=4096,
            system="You help people at a university with courses and enrollments.",
            tools=TOOLS,
            messages=conversation,
        ) as stream:
            for text in stream.text_stream:
                print(text, end="", flush=True)
            response = stream.get_final_message()
        print()
        conversation.append({"role": "assistant", "content": response.content})
        results: list[ToolResultBlockParam] = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": FUNCTIONS[block.name](**block.input),
            }
            for block in response.content
            if block.type == "tool_use"
        ]
        if not results:
            return
        conversation.append({"role": "user", "content": results})


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    # A real application takes these from its own login.
    user = {"sub": sys.argv[1], "role": sys.argv[2]}
    client = Anthropic(
        api_key="unused",  # The SDK requires a key. The real one is in the sidecar.
        default_headers={
            "Remit-User": json.dumps(user),
            "Remit-Session": str(uuid.uuid4()),
        },
    )
    conversation: list[MessageParam] = []
    for line in sys.stdin:
        if question := line.strip():
            conversation.append({"role": "user", "content": question})
            run_tool_loop(client, conversation)


if __name__ == "__main__":
    main()
