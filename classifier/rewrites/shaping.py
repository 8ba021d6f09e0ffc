"""Makes a prompt smaller in ways that give the same bytes on every turn, so that its cache holds."""

from collections.abc import Callable

import msgspec
from pydantic import Field

from classifier.loose import obj
from classifier.rewrites.paths import locate
from classifier.rewrites.trimming import cut, map_texts, strip_noise
from classifier.tables import Entry
from classifier.values import Request


class Shaping(Entry):
    drop_tools: tuple[str, ...] = ()
    cut_results: int | None = Field(default=None, ge=300)  # characters to keep of each
    strip_noise: bool = False

    @property
    def is_on(self) -> bool:
        return bool(self.drop_tools or self.cut_results or self.strip_noise)


def apply_shape(request: Request, shape: Shaping) -> list[str]:
    """Edits `request.body` in place, and names the levers that changed it."""
    levers = {
        "drop_tools": _drop_tools(request, shape.drop_tools),
        "strip_noise": shape.strip_noise and _trim_results(request, strip_noise),
        "cut_results": (limit := shape.cut_results) and _trim_results(request, lambda text: cut(text, limit)),
    }
    return [lever for lever, applied in levers.items() if applied]


def _trim_results(request: Request, change: Callable[[str], str]) -> bool:
    changed = False
    for part in request.parts:
        if part.type == "tool_result":
            holder, place = locate(request.body, part.path)
            trimmed = map_texts(holder[place], change)
            changed |= trimmed != holder[place]
            holder[place] = trimmed
    return changed


def _drop_tools(request: Request, names: tuple[str, ...]) -> bool:
    choice = request.settings.get("tool_choice")
    forced = msgspec.json.encode(choice.value if choice else None)
    dropped = False
    for part in reversed(request.parts):  # from the end, so that the paths before it stay true
        if part.type != "tool" or part.name not in names or msgspec.json.encode(part.name) in forced:
            continue
        tools, place = locate(request.body, part.path)
        others = [
            it
            for it in tools
            if it is not tools[place] and not obj(it).get("defer_loading") and "cachePoint" not in obj(it)
        ]
        if not others:  # the APIs refuse an empty list
            continue
        marker = obj(tools.pop(place)).get("cache_control")
        if marker and (heir := next((it for it in reversed(tools[:place]) if it in others), None)):
            heir.setdefault("cache_control", marker)
        dropped = True
    return dropped
