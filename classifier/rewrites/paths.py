"""Follows a path such as `messages[4].content[0]` into a request body."""

import re
from typing import Any

_STEP = re.compile(r"\[(\d+)\]|(\w+)")


def locate(body: Any, path: str) -> tuple[Any, int | str]:
    """The list or object that holds the value, and the value's place in it."""
    *steps, last = [int(index) if index else key for index, key in _STEP.findall(path)]
    for step in steps:
        body = body[step]
    return body, last
