"""Applies the harness and kind tables to one request."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from classifier.framing import parse
from classifier.json_values import name, obj
from classifier.tables import Condition, Harness, Tables
from classifier.values import Headers, Identity, Part, Request, Unreadable
from classifier.vocabulary import Kind


class Signals:
    """The texts that a rule can match, each worked out when first asked for."""

    def __init__(self, path: str, headers: Headers, request: Request) -> None:
        self._path, self._headers, self._request = path, headers, request
        self._known: dict[str, Sequence[str]] = {}

    def hold(self, condition: Condition) -> bool:
        for signal, pattern in condition.items():
            texts = self._texts(signal)
            found, wanted = bool(texts) and any(map(pattern.search, texts)), not signal.startswith("not ")
            if found != wanted:
                return False
        return True

    def first(self, signals: Sequence[str]) -> str | None:
        return next((name(text) for signal in signals for text in self._texts(signal) if text), None)

    def opening_part(self, pattern: re.Pattern[str]) -> int | None:
        """The first text that matches before the model's first reply."""
        for index, part in enumerate(self._request.parts):
            if part.role == "assistant":
                break
            if part.role == "user" and any(map(pattern.search, _text_of([part]))):
                return index
        return None

    def ends_with_prompt(self, harness: Harness) -> bool:
        """And not with a tool's result, or with words that the agent wrote in the user's name."""
        newest = list(takewhile(lambda part: part.role != "assistant", reversed(self._request.parts)))
        last_text = _text_of([part for part in newest if part.role == "user"])[:1]
        if not last_text or any(part.type == "tool_result" for part in newest):
            return False
        return not any(pattern.search(last_text[0]) for pattern in (harness.summary, harness.notice) if pattern)

    def _texts(self, signal: str) -> Sequence[str]:
        if signal not in self._known:
            self._known[signal] = self._find(signal.removeprefix("not "))
        return self._known[signal]

    def _find(self, signal: str) -> Sequence[str]:
        request = self._request
        match signal.split("."):
            case ["header", header, *keys]:
                return _descend(self._headers[header.lower()], keys) if header.lower() in self._headers else ()
            case ["body", field, *keys]:
                return _descend(request.body[field], keys) if field in request.body else ()
            case ["path"]:
                return [self._path]
            case ["system"]:
                system = [part for part in _head(request.parts) if part.section == "system"]
                return ([request.attribution] if request.attribution else []) + _text_of(system)
            case ["tool"]:
                return [it.name or "" for it in _head(request.parts) if it.type == "tool"] + request.deferred_tools
            case ["history"]:
                return _text_of([part for part in request.parts if part.role == "user"])
            case _:
                return _text_of(_last_user_message(request.parts))


def _descend(value: Any, keys: list[str]) -> list[str]:
    for key in keys:
        if type(value) is str and value.startswith("{"):  # agents nest JSON in strings
            with suppress(Unreadable):
                value = parse(value.encode())
        value = obj(value).get(key)
    if value is None or type(value) in (dict, list):
        return []
    return [str(value).lower() if type(value) is bool else str(value)]


def _head(parts: list[Part]) -> Iterator[Part]:
    return takewhile(lambda part: part.section != "messages", parts)


def _text_of(parts: list[Part]) -> list[str]:
    texts = (obj(part.content).get("text", part.content) for part in parts if part.type == "text")
    return [text for text in texts if type(text) is str]


def _last_user_message(parts: list[Part]) -> list[Part]:
    found: list[Part] = []
    for part in reversed(parts):
        if found and part.path.rpartition(".")[0] != found[0].path.rpartition(".")[0]:
            break
        if part.role == "user":
            found.append(part)
    return found


def identify(signals: Signals, tables: Tables, decided: tuple[Kind, str] | None = None) -> Identity:
    """`decided` is the kind and its reason, where something other than the tables settles it."""
    harness = next(it for it in tables.harnesses if any(map(signals.hold, it.when)))
    if decided is None:
        rule = next((it for it in tables.kind_rules(harness.name) if signals.hold(it.when)), None)
        decided = (rule.kind, rule.id) if rule else ("main", "default")
    kind, reason = decided
    return Identity(
        harness=harness.name,
        kind=kind,
        rule=reason,
        agent_type=_agent_type(signals, harness, tables) if kind == "subagent" else None,
        session=signals.first(harness.session),
        agent=signals.first(harness.agent),
        user_prompt=signals.first(harness.user_prompt),
        is_prompt=signals.ends_with_prompt(harness),
        pings=harness.pings,
        summary_at=harness.summary and signals.opening_part(harness.summary),
    )


def working_folder(request: Request, harness: str, tables: Tables) -> str | None:
    """As the agent states it before the model's first reply."""
    pattern = next(it.folder for it in tables.harnesses if it.name == harness)
    if pattern is None:
        return None
    opening = list(takewhile(lambda part: part.role != "assistant", request.parts))
    return next((match[1] for match in map(pattern.search, _text_of(opening)) if match), None)


def _agent_type(signals: Signals, harness: Harness, tables: Tables) -> str | None:
    typed = (rule for rule in tables.kind_rules(harness.name) if rule.agent_type)
    return signals.first(harness.agent_type) or next((it.agent_type for it in typed if signals.hold(it.when)), None)
