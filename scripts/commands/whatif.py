from collections.abc import Iterator
from pathlib import Path

import click
from click.core import ParameterSource
from rich.console import RenderableType

from classifier.wording import dollars, percent, plural, tokens
from ledger.config import load_config
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries.policies import HALF_A_CENT, POLICY_LABELS, WORTH_CHANGING, Pings
from ledger.queries.routing import CONTEXT_SIZES
from ledger.queries.whatif import EditPrice, WhatIf, price_edit, whatif
from scripts.options import config_option, json_option, selection_options
from scripts.output.data import fields_of, print_json
from scripts.output.terminal import (
    BAR,
    Cell,
    bar,
    footnotes,
    label,
    line,
    local,
    number,
    show,
    show_nothing,
    table,
    text,
)

_SUBAGENTS_SHOWN, _ROUTABLE_SHOWN = 3, 8


@click.command()
@selection_options
@config_option
@click.option(
    "--remove",
    type=click.IntRange(1),
    metavar="TOKENS",
    help="Price removing this much from a cached prefix.",
)
@click.option("--tail", type=click.IntRange(0), metavar="TOKENS", help="With --remove: what is cached after the edit.")
@click.option(
    "--turns", type=click.IntRange(1), default=20, show_default=True, help="With --remove: the turns to come."
)
@click.option(
    "--context-tokens",
    "context_sizes",
    type=click.IntRange(1024, 2**31),
    multiple=True,
    default=CONTEXT_SIZES,
    metavar="TOKENS",
    help="The context of a model that you might route calls to. Repeat it to compare.",
)
@json_option
def command(
    ledger: Path,
    filters: Filters,
    config: str | None,
    remove: int | None,
    tail: int | None,
    turns: int,
    context_sizes: tuple[int, ...],
    as_json: bool,
) -> None:
    """Replay your calls under other cache policies and ways of working."""
    if (remove is None) != (tail is None):
        raise click.UsageError("--remove and --tail go together.")
    if remove is None and click.get_current_context().get_parameter_source("turns") is not ParameterSource.DEFAULT:
        raise click.UsageError("--turns needs --remove and --tail.")
    pings = Pings.under(load_config(config))
    with Ledger(ledger).calls(filters) as calls:
        result = whatif(calls, pings, context_sizes)
        edit = price_edit(calls, remove, tail or 0, turns) if remove else None
    notes = footnotes(result.totals.caveats())
    if as_json:
        print_json(fields_of(result, "totals") | {"edit": edit})
    elif not result.totals.requests:
        show_nothing(ledger, filters)
    elif not result.requests:
        show("None of these calls has a price, so there is nothing to replay.", *notes)
    elif edit:
        show(*_edit(edit))
    else:
        ways = *_habits(result), *_routable(result)
        show(*_policies(result), *_pauses(result), *ways, *_recommendation(result), *notes)


def _policies(result: WhatIf) -> Iterator[RenderableType]:
    actual, costs = result.actual_usd, result.policies
    costliest = max(actual, *costs.values()) or 1
    rows: list[list[Cell]] = [
        [text("what you paid", "bold"), text(dollars(actual), "bold"), "", bar(actual / costliest, 20)]
    ]
    for name, cost in costs.items():
        change = text(f"+{dollars(cost - actual)}", "red") if cost > actual else text(dollars(cost - actual), "green")
        is_same = dollars(cost - actual) == dollars(0)
        rows.append([POLICY_LABELS[name], dollars(cost), "" if is_same else change, bar(cost / costliest, 20)])
    yield table(["policy (estimate)", number("cost"), number("change", is_optional=True), BAR], rows)
    yield ""
    error = f"within {result.replay_error or 0:.1%} of the bill"
    yield text(f"Replaying your own policy gives {dollars(result.replayed_usd)}, {error}.", "dim")
    if fixed := result.requests - result.tunable_requests:
        yield text(f"No TTL applies to {plural(fixed, 'call')}, which cost the same under each.", "dim")


def _pauses(result: WhatIf) -> Iterator[RenderableType]:
    most = max(gap.requests for gap in result.idle_gaps) or 1
    yield ""
    yield table(
        ["idle gap", number("calls"), number("tokens at stake"), BAR],
        ([it.gap, f"{it.requests:,}", tokens(it.tokens), bar(it.requests / most, 20)] for it in result.idle_gaps),
    )
    if result.break_even_share is not None:
        yield ""
        yield (
            f"The tokens at stake in pauses of 5 to 60 minutes are {percent(result.pause_share or 0)} of what "
            f"the 1h TTL would write. That TTL is the cheaper one if they are over {result.break_even_share:.1%}."
        )


def _habits(result: WhatIf) -> Iterator[RenderableType]:
    found = result.habits
    rows = [[f"compacting at {tokens(it.at_tokens)} tokens", it.range] for it in found.compactions]
    if found.fresh_starts:
        rows.append(["starting afresh after a large cache expired", dollars(found.fresh_starts.saving_usd)])
    for it in found.cheaper_subagents[:_SUBAGENTS_SHOWN]:
        rows.append([f"moving {it.name or 'unnamed'} subagents to {it.model}", dollars(it.saving_usd)])
    if rows:
        yield from ("", table([label("way of working (estimate)"), number("saves")], rows))
        yield text(found.assumptions.sentence if found.compactions else "Quality is not measured.", "dim")


def _routable(result: WhatIf) -> Iterator[RenderableType]:
    shown, hidden = result.routable[:_ROUTABLE_SHOWN], result.routable[_ROUTABLE_SHOWN:]
    if not shown:
        return
    sizes = [number(f"fit {tokens(size)}") for size in shown[0].fits]
    rows = [
        [
            f"{it.kind} {it.agent_type or ''}",
            f"{it.conversations:,}",
            dollars(it.cost_usd),
            *map(percent, it.fits.values()),
        ]
        for it in shown
    ]
    yield from (
        "",
        table([label("could be routed"), number("conversations", is_optional=True), number("cost"), *sizes], rows),
    )
    more = f" --json lists {len(hidden):,} more." if hidden else ""
    yield text(f"The share that would fit a local model's context, by the provider's token counts.{more}", "dim")


def _recommendation(result: WhatIf) -> Iterator[RenderableType]:
    savings = [f"{lever} {dollars(usd)}" for lever, usd in result.shaping_savings.items() if (usd or 0) >= HALF_A_CENT]
    if savings:
        yield f"Shaping would save about: {', '.join(savings)}."
    yield ""
    if result.judged_since:
        yield f"You changed the TTL on {local(result.judged_since, '%b %d, %Y')}, so only the calls since then decide."
    if best := result.recommendation:
        yield line(
            text(f"Use {POLICY_LABELS[best.policy]}", "bold green"),
            f" and save {dollars(best.saving_usd)}.",
        )
        yield text(best.setting)
    else:
        reason = f" No other saves {WORTH_CHANGING:.0%} of the bill, or these calls are too few to show it."
        yield line(text("Keep your cache policy.", "bold green"), reason)
    fixable = result.actual_usd - result.policies["misses_fixed"]
    if fixable > max(HALF_A_CENT, best.saving_usd if best else 0):
        yield f"Cache misses cost {dollars(fixable)} in all. `cacheprof misses` shows which can be fixed."


def _edit(edit: EditPrice) -> Iterator[RenderableType]:
    net = edit.net_saving_usd
    yield f"On {edit.model}, reads saved over {plural(edit.turns, 'turn')}: {dollars(edit.reads_saved_usd)}"
    yield f"The tail, written again once: {dollars(edit.rewrite_usd)}"
    yield text(
        f"The edit {'saves' if net > 0 else 'loses'} {dollars(abs(net))}.",
        "bold green" if net > 0 else "bold red",
    )
    if edit.break_even_turns:
        yield f"It breaks even after {plural(edit.break_even_turns, 'turn')}."
