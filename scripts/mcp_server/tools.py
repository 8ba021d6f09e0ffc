"""The tools as a model sees them. It pays for these words on every call, so they are few."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ledger.errors import UserError

_TEXT = {"type": "string"}
_FILTERS = {"since": _TEXT, "until": _TEXT, "session": _TEXT, "project": _TEXT}


class Tool(NamedTuple):
    description: str
    options: Mapping[str, object] = {}  # each is the command's option of the same name, which checks the value
    operand: str | None = None  # the command's one required argument

    @property
    def schema(self) -> dict[str, Any]:
        if self.operand:
            return {"type": "object", "properties": {self.operand: _TEXT}, "required": [self.operand]}
        return {"type": "object", "properties": self.options}


TOOLS = {
    "report": Tool(
        "Coding agents' LLM cost, waste and cache hit rate. Start here. "
        "by: kind|session|model|day|project. since, until: today|yesterday|12h|7d|date",
        {"by": _TEXT} | _FILTERS,
    ),
    "profile": Tool("What the cost went on. by: prompt|agent|tool|server|file|skill", {"by": _TEXT} | _FILTERS),
    "misses": Tool("Costliest cache misses, with causes and fixes", _FILTERS),
    "why": Tool("Explain one request, by an id from misses", operand="id"),
    "advise": Tool("What to change to spend less", _FILTERS),
    "sql": Tool("Read-only DuckDB query. DESCRIBE requests, misses or carry for columns", operand="query"),
}


def command_line(name: str, arguments: Mapping[str, object]) -> list[str]:
    """No value can pass for an option. An unknown filter is refused, since ignoring it would mislead."""
    tool = TOOLS.get(name)
    if tool is None:
        raise UserError(f"There is no tool {name!r}. The tools are {', '.join(TOOLS)}.")
    given = {key: value for key, value in arguments.items() if value not in (None, "")}
    known = tool.schema["properties"]
    for key, value in given.items():
        if key not in known:
            raise UserError(f"{name} has no argument {key!r}. It takes {', '.join(known)}.")
        if not isinstance(value, str):
            raise UserError(f"{key} must be a string.")
    if tool.operand is None:
        return [f"--{key}={value}" for key, value in given.items()]
    if tool.operand not in given:
        raise UserError(f"{name} needs the argument {tool.operand}.")
    return ["--", str(given[tool.operand])]
