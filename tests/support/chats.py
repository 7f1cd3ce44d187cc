"""Messages for tests of conversations."""

import json

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}}


def user(content):
    return {"role": "user", "content": content}


def said(content):
    return {"role": "assistant", "content": content}


def calling(*calls):
    """An assistant's turn. Each call is an id, a tool and its arguments."""
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": as_written(arguments)}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def as_written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}
