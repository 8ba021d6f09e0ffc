"""What fills a prompt, in estimated tokens, split by whether the cache served them."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from classifier.cache.blocks import BYTES_PER_TOKEN, Block
from classifier.cache.trace import Trace

# Not more of the prompt: the share of tool results that each shaping lever would remove.
CUTTABLE, NOISE = "cuttable", "noise"


class ContextShare(Struct, frozen=True):
    part: str  # tools, system, user, assistant, tool_result, or one of the two above
    name: str | None  # the tool that gave a result
    read_tokens: int
    fresh_tokens: int


def shares_of(trace: Trace, boundary: int) -> list[ContextShare]:
    """`boundary` is how many blocks the cache served."""
    if trace.usage is None or not trace.size or not trace.usage.prompt:
        return []
    scale = trace.usage.prompt / trace.size
    if trace.inflated:  # the count includes what server tools fetched
        scale = min(scale, 1 / BYTES_PER_TOKEN)
    read, fresh = _sizes(trace.blocks[:boundary]), _sizes(trace.blocks[boundary:])
    return [ContextShare(*key, round(read[key] * scale), round(fresh[key] * scale)) for key in read + fresh]


def blocks_read(blocks: Sequence[Block], read_tokens: int, prompt_tokens: int) -> int:
    """How many blocks the cache served: the boundary nearest to the share of tokens that was read."""
    unread = sum([block.size for block in blocks]) * (1 - read_tokens / max(1, prompt_tokens))
    for index in range(len(blocks), 0, -1):
        unread -= blocks[index - 1].size
        if unread < -blocks[index - 1].size / 2:
            return index
    return 0


def _sizes(blocks: Sequence[Block]) -> Counter[tuple[str, str | None]]:
    sizes: dict[tuple[str, str | None], int] = {}
    cuttable = noise = 0
    for block in blocks:
        key: tuple[str, str | None]
        if block.type == "tool_result":
            key = "tool_result", block.name
            cuttable += block.cuttable
            noise += block.noise
        else:
            key = "tools" if block.type == "tool" else block.role, None
        sizes[key] = sizes.get(key, 0) + block.size
    return Counter(sizes | {(CUTTABLE, None): cuttable, (NOISE, None): noise})
