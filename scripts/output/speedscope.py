"""The profile's tree in the file format of speedscope, a flame-graph viewer."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from ledger.queries.profile import Node
from ledger.storage.paths import replace_file


def write_speedscope(tree: list[Node], path: Path) -> None:
    frames: dict[str, int] = {}
    stacks = list(_stacks(tree, ()))
    profile = {
        "type": "sampled",
        "name": "cost in US dollars",
        "unit": "none",
        "startValue": 0,
        "endValue": sum(usd for _, usd in stacks),
        "samples": [[frames.setdefault(name, len(frames)) for name in stack] for stack, _ in stacks],
        "weights": [usd for _, usd in stacks],
    }
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "shared": {"frames": [{"name": name} for name in frames]},
        "profiles": [profile],
        "exporter": "cacheprof",
    }
    replace_file(path, msgspec.json.encode(document))


def _stacks(nodes: list[Node], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    for node in nodes:
        stack = (*above, node.name)
        if node.children:
            yield from _stacks(node.children, stack)
        else:
            yield (*stack, "carried"), node.carried_usd
            yield (*stack, "added"), node.cost_usd - node.carried_usd
