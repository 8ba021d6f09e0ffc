import pytest

from tests.support.wire import MESSAGES, ask, message, usage

MILLION = 1_000_000


def cost(lab, model, counts, path=MESSAGES, **fields):
    return lab.record(path, ask(model=model), message(counts), **fields).cost_usd


@pytest.mark.parametrize(
    ("model", "tokens", "rates"),
    [
        ("claude-opus-5-5", 1000, (4, 20, 0.20, 5, 8)),
        ("claude-opus-5-6[1m]", 300_000, (4, 20, 0.20, 5, 8)),
        ("claude-sonnet-5-6", 1000, (2, 10, 0.10, 2.5, 4)),
        ("claude-sonnet-5", 1000, (2, 10, 0.20, 2.5, 4)),
        ("claude-haiku-5-5", 100_000, (0.10, 0.50, 0.01, 0.125, 0.20)),
        ("claude-haiku-4-5-20251001", 1000, (1, 5, 0.10, 1.25, 2)),
        ("claude-fable-5-1", 1000, (10, 50, 0.25, 12.5, 20)),
    ],
)
def test_the_rates_that_claude_code_applies(lab, model, tokens, rates):
    hour = {"cache_creation": {"ephemeral_1h_input_tokens": tokens}}
    each = [(tokens, 0, 0, 0), (0, 0, 0, tokens), (0, tokens, 0, 0), (0, 0, tokens, 0)]
    paid = [cost(lab, model, counts) for counts in [*(usage(*it) for it in each), usage(0, 0, tokens, 0, **hour)]]
    assert [usd * MILLION / tokens for usd in paid] == pytest.approx(rates)


def test_cached_tokens_count_toward_the_length_tier(lab):
    assert cost(lab, "claude-haiku-5-5", usage(1, 100_000, 0, 1000)) == pytest.approx((0.5 + 5000 + 2500) / MILLION)


@pytest.mark.parametrize(
    ("modifier", "factor"),
    [
        ({"speed": "fast"}, 2),
        ({"inference_geo": "us"}, 1.1),
        ({"service_tier": "batch"}, 0.5),
        ({"inference_geo": "global"}, 1),
    ],
)
def test_modifiers(lab, modifier, factor):
    assert cost(lab, "claude-opus-5-5", usage(MILLION, output=0, **modifier)) == pytest.approx(4 * factor)


@pytest.mark.parametrize(
    ("path", "usd"),
    [
        ("/v1/projects/p/locations/global/publishers/anthropic/models/claude-opus-5-5@20261001:rawPredict", 4),
        ("/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-opus-5-5:rawPredict", 4.4),
        ("/model/global.anthropic.claude-opus-5-6/invoke", 4),
        ("/model/arn:aws:bedrock:us-east-1:123456789012:inference-profile%2Fus.anthropic.claude-opus-5-6/invoke", 4.4),
        ("/model/arn:aws:bedrock:us-east-1:123456789012:application-inference-profile%2Fabc/invoke", None),
    ],
)
def test_clouds_regions_and_arns(lab, path, usd):
    assert cost(lab, None, usage(MILLION, output=0), path, host="localhost") == pytest.approx(usd)


def test_openai_tiers_and_12h_writes(lab):
    def price(prompt, details=None, **reply):
        counts = {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": 0} | (details or {})}
        request, reply = {"model": "gpt-6.2-sol", "input": []}, {"output": [], "usage": counts} | reply
        return lab.record("/v1/responses", request, reply, host="api.openai.com").cost_usd * MILLION / prompt

    long_write = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}
    rates = [price(1000), price(300_000), price(1000, service_tier="priority"), price(1000, service_tier="flex")]
    assert [*rates, price(1000, long_write)] == pytest.approx([2, 4, 4, 1, 5])


def test_a_dearer_tier_that_the_table_lacks_is_not_priced_as_standard(lab):
    reply = {"usage": {"prompt_tokens": 1000}, "service_tier": "ultrafast"}
    assert lab.record("/v1/chat/completions", {"model": "gpt-4o"}, reply, host="api.openai.com").cost_usd is None


def test_an_unknown_model_is_null_until_it_is_priced(lab, tmp_path):
    lab.warm_agent(model="in-house-7", think_seconds=900)
    lab.record(MESSAGES, ask(), message(usage(cost=0.5)))
    report = lab.json("report")
    assert (report["cost_usd"], report["unpriced_requests"], report["unpriced_models"]) == (0.5, 3, ["in-house-7"])
    assert "cacheprof reprice" in lab.cli("report").output.replace("\n", " ")

    config = tmp_path / "config.yaml"
    config.write_text(
        'prices: {"in-house-*": {input: 1, output: 0, cache_read: 0}, claude-sonnet-5-5: {input: 9, output: 9}}'
    )
    lab.cli("reprice", "--config", config)
    report = lab.json("report")
    assert report["cost_usd"] == pytest.approx(0.5 + sum(row.prompt_tokens for row in lab.rows[:3]) / MILLION)
    assert report["wasted_usd"] == pytest.approx(sum(row.lost_tokens for row in lab.rows[:3]) / MILLION)
    assert lab.json("reprice", "--config", config)["repriced"] == 0
    assert lab.json("reprice")["after_usd"] == pytest.approx(report["cost_usd"])
