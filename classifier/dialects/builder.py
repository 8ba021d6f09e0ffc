"""Collects a request's parts and markers. Every dialect builds its prompt through this."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from classifier.json_values import obj, without
from classifier.values import TTL_SECONDS, Json, Marker, Part, PartType, Request, Role, Section, Setting


class PromptBuilder:
    def __init__(self, marker_key: str = "cache_control", default_ttl: str = "5m") -> None:
        self.parts: list[Part] = []
        self.markers: list[Marker] = []
        self.marker_key = marker_key
        self._default_ttl = default_ttl
        self._tool_names: dict[str | None, str | None] = {}

    def add(
        self,
        path: str,
        section: Section,
        role: Role,
        kind: PartType,
        content: Any,
        name: str | None = None,
        call_id: str | None = None,
    ) -> None:
        if type(content) is dict:
            if self.marker_key in content:
                self.mark(path, content[self.marker_key], len(self.parts))
                content = without(content, self.marker_key)
            if kind == "text":
                content = plain_text(content)
        if kind == "tool_use":
            self._tool_names[call_id] = name
        elif kind == "tool_result":
            name = name or self._tool_names.get(call_id)
        self.parts.append(Part(path, section, role, kind, content, name, call_id))

    def tool(self, path: str, definition: Any, name: str | None) -> None:
        self.add(path, "tools", "system", "tool", definition, name)

    def mark(self, path: str, marker: Any, index: int | None = None) -> None:
        """Records a marker that covers the parts up to `index`: by default, all of them so far."""
        if type(marker) is dict:
            ttl = str(marker.get("ttl"))
            covers = len(self.parts) - 1 if index is None else index
            self.markers.append(Marker(path, ttl if ttl in TTL_SECONDS else self._default_ttl, covers))

    def unmarked(self, path: str, content: Any) -> Any:
        """The content nested in the next part, without its markers and spelled as a string if it can be."""
        if type(content) is not list:
            return content
        blocks = []
        for position, block in enumerate(content):
            if self.marker_key in obj(block):
                self.mark(f"{path}[{position}]", block[self.marker_key], len(self.parts))
                block = without(block, self.marker_key)
            blocks.append(plain_text(block))
        return blocks[0] if len(blocks) == 1 else blocks

    def extend(self, rest: "PromptBuilder") -> None:
        self.markers += [replace(marker, index=marker.index + len(self.parts)) for marker in rest.markers]
        self.parts += rest.parts

    def request(self, body: Json, **fields: Any) -> Request:
        return Request(body=body, parts=self.parts, markers=self.markers, **fields)


class History(PromptBuilder):
    """A prompt's messages, which the next turn can take up from any message on, and its tools beside them."""

    def __init__(self) -> None:
        super().__init__()
        self.tools: PromptBuilder | None = None
        self.ends: list[tuple[int, int]] = []  # how many parts and markers there were after each message

    def end_message(self) -> None:
        self.ends.append((len(self.parts), len(self.markers)))

    def first(self, messages: int) -> "History":
        kept = History()
        if messages:
            parts, markers = self.ends[messages - 1]
            kept.ends, kept.parts, kept.markers = self.ends[:messages], self.parts[:parts], self.markers[:markers]
            kept._tool_names = {part.call_id: part.name for part in kept.parts if part.type == "tool_use"}
        return kept


def plain_text(block: Any) -> Any:
    """A text block means the same as its bare string, unless it carries something more."""
    if type(block) is dict and type(block.get("text")) is str and len(block) <= 1 + ("type" in block):
        return block["text"]
    return block


def settings(body: Json, **paths: str) -> dict[str, Setting]:
    """Reads the named settings from dotted paths. Those that are absent are left out."""
    found = {}
    for name, path in paths.items():
        value: Any = body
        for key in path.split("."):
            value = obj(value).get(key)
        if value is not None:
            found[name] = Setting(path, value)
    return found


def role_reader(**roles: Role) -> Callable[[Any], Role]:
    """Maps a dialect's role names to ours. Anything else is the user's."""
    return lambda role: roles.get(str(role), "user")
