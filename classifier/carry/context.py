"""A context as a run of pieces, each with its tokens. Usage gives each step's growth exactly; sizes share it out.

A segment is a stretch of a conversation in which the prompt only grows, so that every piece keeps its place.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from msgspec import Struct
from msgspec.structs import replace

from classifier.carry.items import BYTES_PER_LOGGED_TOKEN, Item

type Hash = Callable[[str], str]

_REPLY_PARTS = ("assistant", "thinking", "tool_use", "tool_result")  # they belong to the prompt before a new one
_NO_PROMPTS_OWN = ("tools", "system", "opening", "memory", "skill_list", "summary")
_SIZE_ERROR = 2  # growth beyond this many times what a log shows is content that it does not show
_RESULTS_WITHIN = 200  # pieces, of their calls
_MOST_PIECES_RELISTED = 300  # past this, those that are alike are merged


class Piece(Struct, frozen=True, omit_defaults=True, gc=False):
    part: str
    tokens: int = 0
    start: int = 0  # how many tokens come before it
    tool: str | None = None
    call_id: str | None = None
    file: str | None = None
    skill: str | None = None
    user_prompt_id: str | None = None
    size: int = 0
    cuttable: float | None = None  # the shares of it that the shaping levers would remove
    noise: float | None = None
    digest: int | None = None
    is_kept: bool = False  # from an earlier segment, so sending it again is carrying it


class Context(Struct, frozen=True):
    segment_id: str
    tokens: int = 0
    pieces: tuple[Piece, ...] = ()
    user_prompt_id: str | None = None
    reply: tuple[Piece, ...] = ()  # what its call answered, weighed by `size`


class Step(Struct, frozen=True):
    """What one call did to a context."""

    context: Context
    added: Sequence[Piece] = ()


def pieces_of(items: Sequence[Item], before: Context, prompt_id: str | None, hashed: Hash) -> list[Piece]:
    """A result, or a skill's text, takes its file or its skill from the call that it answers."""
    pieces: list[Piece] = []
    calls: dict[str | None, Piece] = {it.call_id: it for it in before.reply if it.part == "tool_use"}
    loading = None
    for item in items:
        earlier_prompt = item.part in _REPLY_PARTS and before.user_prompt_id
        piece = Piece(
            item.part,
            tool=item.tool,
            call_id=item.call_id,
            file=item.file and hashed(item.file),
            skill=item.skill and hashed(item.skill),
            user_prompt_id=None if item.part in _NO_PROMPTS_OWN else earlier_prompt or prompt_id,
            size=round(item.size),
            cuttable=item.cuttable / (item.size or 1) or None,
            noise=item.noise / (item.size or 1) or None,
            digest=item.digest,
        )
        if item.part == "tool_use":
            calls[item.call_id] = piece
        elif item.part == "tool_result" and (call := calls.get(item.call_id) or _earlier_call(before, item.call_id)):
            piece = replace(piece, tool=call.tool, file=call.file, skill=call.skill)
            loading = call if call.skill else loading
        elif item.part in ("user", "reminder") and loading:
            piece, loading = replace(piece, part="skill", tool=loading.tool, skill=loading.skill), None
        pieces.append(piece)
    return pieces


def _earlier_call(context: Context, call_id: str | None) -> Piece | None:
    recent = reversed(context.pieces[-_RESULTS_WITHIN:])
    return next((it for it in recent if it.call_id == call_id), None) if call_id else None


def answered(step: Step, reply: Sequence[Item], prompt_id: str | None, hashed: Hash) -> Step:
    """With the reply of its call, which the next step may carry."""
    pieces = tuple(pieces_of(reply, Context(""), prompt_id, hashed))
    return replace(step, context=replace(step.context, user_prompt_id=prompt_id, reply=pieces))


def grown(context: Context, new: Sequence[Piece], tokens: int, is_all_seen: bool) -> Step:
    """`tokens` are those of the whole prompt, which must not be fewer than the context's."""
    growth = tokens - context.tokens
    weights = [float(it.size) for it in new]
    expected = sum(weights) / BYTES_PER_LOGGED_TOKEN
    if not sum(weights) or (not is_all_seen and growth > _SIZE_ERROR * expected):
        is_opening = not context.tokens
        unseen = Piece("opening") if is_opening else Piece("unlogged", user_prompt_id=context.user_prompt_id)
        weight = (growth - expected) * BYTES_PER_LOGGED_TOKEN
        new, weights = ([unseen, *new], [weight, *weights]) if is_opening else ([*new, unseen], [*weights, weight])
    added = _laid_out(new, weights, context.tokens, growth)
    return Step(replace(context, tokens=tokens, pieces=(*context.pieces, *added)), added)


def relisted(segment_id: str, pieces: Sequence[Piece], weights: Sequence[float], tokens: int) -> Step:
    """A new segment that starts with these pieces."""
    laid_out = _laid_out(pieces, weights, 0, tokens)
    if len(laid_out) > _MOST_PIECES_RELISTED:
        laid_out = _merged(laid_out)
    return Step(Context(segment_id, tokens, tuple(laid_out)), laid_out)


def shrunk(segment_id: str, context: Context, new: Sequence[Piece], tokens: int) -> Step:
    """For a prompt that is out of sight and has lost something. Thinking goes first, then old results."""
    weights = [float(it.tokens) for it in context.pieces]
    new_weights = [it.size / BYTES_PER_LOGGED_TOKEN for it in new]
    for part in ("thinking", "tool_result"):
        excess = sum(weights) + sum(new_weights) - tokens
        held = sum(it.tokens for it in context.pieces if it.part == part)
        kept = 1 - min(1, max(0, excess) / held) if held else 1
        weights = [it * kept if piece.part == part else it for it, piece in zip(weights, context.pieces, strict=True)]
    return relisted(segment_id, [*kept_from(context.pieces), *new], [*weights, *new_weights], tokens)


def kept_from(pieces: Sequence[Piece]) -> list[Piece]:
    return [replace(it, is_kept=True) for it in pieces]


def _laid_out(pieces: Sequence[Piece], weights: Sequence[float], start: int, tokens: int) -> list[Piece]:
    scale = tokens / (sum(weights) or 1)
    bounds = pairwise(start + round(it * scale) for it in accumulate(weights, initial=0.0))
    placed = zip(pieces, bounds, strict=True)
    return [replace(piece, start=first, tokens=end - first) for piece, (first, end) in placed if end > first]


def _merged(pieces: Sequence[Piece]) -> list[Piece]:
    alike: dict[tuple[object, ...], Piece] = {}
    for it in pieces:
        key = it.part, it.tool, it.file, it.skill, it.user_prompt_id, it.is_kept
        first = alike.get(key)
        alike[key] = replace(first, tokens=first.tokens + it.tokens, call_id=None) if first else it
    weights = [it.tokens for it in alike.values()]
    return _laid_out(list(alike.values()), weights, 0, sum(weights))
