"""The shaping levers: make a prompt smaller in ways that give the same bytes on every turn, so that its cache holds."""

from collections.abc import Callable

import msgspec
from pydantic import Field

from classifier.json_values import obj
from classifier.rewrites.editing import Steps, steps_of, value_at, with_values
from classifier.rewrites.trimming import map_texts
from classifier.tables import CacheRules, ConfigSection
from classifier.values import Json, Request


class Shaping(ConfigSection):
    drop_tools: tuple[str, ...] = ()
    cut_results: int | None = Field(default=None, ge=300)  # characters to keep of each
    strip_noise: bool = False

    @property
    def is_on(self) -> bool:
        return bool(self.drop_tools or self.cut_results or self.strip_noise)


def binds_prefix(request: Request, rules: CacheRules) -> bool:
    """Whether it asks for thinking that the provider will refuse once anything before it differs."""
    thinking = obj(request.body.get("thinking"))
    drops_instead = b'"drop_block"' in msgspec.json.encode(thinking)
    return rules.binds_thinking and thinking.get("type", "disabled") != "disabled" and not drops_instead


def with_trimmed_results(request: Request, trim: Callable[[str], str]) -> Json:
    edits: dict[Steps, Json] = {}
    for part in request.parts:
        if part.type == "tool_result" and part.role != "assistant":  # the provider's own must go back as they came
            result = value_at(request.body, steps := steps_of(part.path))
            if (trimmed := map_texts(result, trim)) != result:
                edits[steps] = trimmed
    return with_values(request.body, edits)


def without_tools(request: Request, names: tuple[str, ...]) -> Json:
    choice = request.settings.get("tool_choice")
    forced = msgspec.json.encode(choice.value if choice else None)
    body = request.body
    for part in reversed(request.parts):  # from the end, so that the paths before it stay true
        if part.type == "tool" and part.name in names and msgspec.json.encode(part.name) not in forced:
            *list_steps, index = steps_of(part.path)
            tools = value_at(body, tuple(list_steps))
            if (remaining := _without(tools, int(index))) is not tools:
                body = with_values(body, {tuple(list_steps): remaining})
    return body


def _without(tools: list[Json], index: int) -> list[Json]:
    """The tool before it inherits its marker. The last one stays, since the APIs refuse an empty list."""
    others = [
        at
        for at, it in enumerate(map(obj, tools))
        if at != index and not (it.get("defer_loading") or "cachePoint" in it)
    ]
    if not others:
        return tools
    remaining, marker = tools[:index] + tools[index + 1 :], obj(tools[index]).get("cache_control")
    if marker and others[0] < index:
        heir = max(at for at in others if at < index)
        remaining[heir] = {"cache_control": marker} | obj(tools[heir])
    return remaining
