"""Who sold a call, what it used, and what that seller charges."""

import json

import pytest

from classifier.sellers import may_serve_models, provider_at
from ledger.config import load_config
from scripts.simulator.agent import tool
from tests.support.lab import everything_stored, query, squeezed
from tests.support.wire import MESSAGES, ask, aws_chunks, message, sse, usage

CHAT = "/v1/chat/completions"
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 10}


def chat(lab, host, model, counts=COUNTS, **fields):
    reply = {"model": model, "choices": [{"message": {}}], "usage": counts}
    return lab.record(CHAT, {"model": model, "messages": []}, reply, host=host, **fields)


@pytest.mark.parametrize(
    ("host", "model", "provider", "source", "rate"),
    [
        ("api.groq.com", "openai/gpt-oss-120b", "groq", "list", 0.33),
        ("api.cerebras.ai", "gpt-oss-120b", "cerebras", "list", 0.35),
        ("api.groq.com", "claude-opus-5-5", "groq", None, None),
        ("api.individual.githubcopilot.com", "claude-opus-5.5", "github-copilot", "list", 4),
        ("localhost", "deepseek-r1:8b", "local", "local", 0),
        ("192.168.1.7", "openai/gpt-oss-20b", "local", "local", 0),
        ("localhost", "claude-opus-5-5", "anthropic", "assumed", 4),
        ("llm.corp.test", "anthropic/claude-opus-5-5", "anthropic", "assumed", 4),
        ("llm.corp.test", "in-house", "unknown", None, None),
        ("ai-gateway.vercel.sh", "anthropic/claude-opus-5-5", "vercel", "assumed", 4),
        ("api.openai.com", "gpt-5.4", "openai", "list", 2.5),
        ("eu.api.openai.com", "gpt-5.4", "openai", "list", 2.75),
        ("api.anthropic.com", "claude-mythos-5-1", "anthropic", "list", 10),
    ],
)
def test_the_host_decides(lab, host, model, provider, source, rate):
    row = chat(lab, host, model)
    assert (row.provider, row.cost_source, row.input_rate) == (provider, source, pytest.approx(rate))
    lab.cli("reprice")
    assert query(lab.ledger, "SELECT cost_source FROM requests") == [(source,)]


def test_a_gateway_on_this_machine_is_not_a_free_model(lab):
    assert chat(lab, "localhost", "kimi-k3", response_headers={"x-litellm-call-id": "1"}).cost_source == "assumed"


def test_a_local_model_can_be_priced(lab, tmp_path):
    (tmp_path / "config.yaml").write_text("prices: {'qwen*': {input: 1, output: 0}}")
    lab.restart(load_config(tmp_path / "config.yaml"))
    assert chat(lab, "localhost", "qwen3:4b").cost_usd == pytest.approx(0.001)


@pytest.mark.parametrize(
    "host",
    [
        "api.githubcopilot.com",
        "opencode.ai",
        "api.kimi.com",
        "api.moonshot.ai",
        "api.z.ai",
        "api.minimax.io",
        "api.mistral.ai",
        "dashscope-intl.aliyuncs.com",
        "api.groq.com",
        "api.cerebras.ai",
        "api.fireworks.ai",
        "ai-gateway.vercel.sh",
        "api.cline.bot",
        "gateway.ai.cloudflare.com",
        "api.kilo.ai",
        "eu.openrouter.ai",
        "gov.chatgpt.com",
        "aiplatform.mtls.googleapis.com",
    ],
)
def test_the_hosts_that_agents_use_are_recorded(host):
    assert provider_at(host)


def test_other_hosts_stay_tunnelled_and_the_likely_ones_are_named():
    hosts = ["storage.googleapis.com", "api.github.com", "claude.ai", "llm.corp.test", "me.modal.run"]
    assert not any(map(provider_at, hosts))
    assert list(filter(may_serve_models, hosts)) == ["llm.corp.test", "me.modal.run"]


@pytest.mark.parametrize(
    ("model", "more", "expected"),
    [
        ("mistral-medium", {"num_cached_tokens": 900}, (100, 900, 0, 10)),
        ("kimi-k3", {"cached_tokens": 900}, (100, 900, 0, 10)),
        (
            "qwen3",
            {"prompt_tokens_details": {"cached_tokens": 0, "cache_creation_input_tokens": 900}},
            (100, 0, 900, 10),
        ),
        ("gemini-3.8-flash", {"total_tokens": 1070}, (1000, None, 0, 70)),
    ],
)
def test_each_sellers_usage_fields(lab, model, more, expected):
    assert tokens(chat(lab, "llm.test", model, COUNTS | more)) == expected


def tokens(row):
    return row.uncached_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens


@pytest.mark.parametrize("last", [{"x_groq": {"usage": COUNTS}}, {"choices": [{"usage": COUNTS}]}])
def test_usage_in_other_places_of_a_stream(lab, last):
    stream = b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(last).encode()
    assert tokens(lab.record(CHAT, {"model": "m"}, stream)) == (1000, None, 0, 10)


def test_a_cost_that_is_an_object(lab):
    assert chat(lab, "api.perplexity.ai", "sonar", COUNTS | {"cost": {"total_cost": 0.005}}).cost_usd == 0.005


def test_bedrock_counts_for_any_model(lab):
    path, request = "/model/meta.llama3-70b-instruct-v1:0/invoke", {"prompt": "Hi"}
    headers = {"x-amzn-bedrock-input-token-count": "8", "x-amzn-bedrock-output-token-count": "35"}
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 8, "outputTokenCount": 35}}
    lab.record(path, request, {"generation": "A"}, response_headers=headers)
    lab.record(f"{path}-with-response-stream", request, aws_chunks([{"generation": "A"}, metrics]))
    assert [(tokens(row), row.outcome, row.unread) for row in lab.rows] == [((8, None, 0, 35), "ok", None)] * 2


def test_ollama_streams_lines_and_a_web_apps_chat_is_no_call(lab):
    lines = [{"message": {"content": "A"}, "done": False}, {"done": True, "prompt_eval_count": 17, "eval_count": 6}]
    reply = "\n".join(map(json.dumps, lines)).encode()
    row = lab.record("/api/chat", {"model": "llama3", "messages": []}, reply, host="localhost")
    assert (tokens(row), row.outcome, row.cost_usd) == ((17, None, 0, 6), "ok", 0)
    assert lab.record("/api/chat", {"messages": []}, b"{}", host="localhost") is None


def test_gemini_interactions_follow_one_another(lab):
    for number, parent in enumerate(({}, {"previous_interaction_id": "i0"})):
        counts = {
            "total_input_tokens": 50,
            "total_cached_tokens": 20,
            "total_output_tokens": 1,
            "total_thought_tokens": 4,
        }
        stream = sse([{"type": "x", "interaction": {"id": f"i{number}", "status": "completed", "usage": counts}}])
        lab.record("/v1beta/interactions", {"model": "gemini-3.8-flash", "input": f"Q{number}"} | parent, stream)
    assert (tokens(lab.last), lab.last.outcome, lab.last.previous_id) == ((30, 20, 0, 5), "ok", lab.rows[0].id)


GOOGLE, VERTEX = "generativelanguage.googleapis.com", "us-east5-aiplatform.googleapis.com"


def test_creating_a_gemini_cache_is_billed_as_input(lab):
    reply = {
        "name": "cachedContents/a",
        "model": "models/gemini-2.5-flash",
        "usageMetadata": {"totalTokenCount": 10**4},
    }
    row = lab.record("/v1beta/cachedContents", {"model": reply["model"], "contents": []}, reply, host=GOOGLE)
    assert (row.kind, row.outcome, row.cost_usd) == ("prewarm", "ok", pytest.approx(0.003))


def test_an_image_is_billed_at_its_own_rate_also_when_repriced(lab):
    details = [{"modality": "IMAGE", "tokenCount": 1000}]
    counts = {"promptTokenCount": 0, "candidatesTokenCount": 1100, "candidatesTokensDetails": details}
    lab.record("/v1beta/models/gemini-2.5-flash-image:generateContent", {}, {"usageMetadata": counts}, host=GOOGLE)
    lab.cli("reprice")
    assert query(lab.ledger, "SELECT cost_usd FROM requests") == [(pytest.approx(0.03 + 100 * 2.5e-6),)]


@pytest.mark.parametrize(
    ("location", "model", "factor"),
    [("us-east5", "gemini-3.8-flash", 1.1), ("global", "gemini-3.8-flash", 1)],
)
def test_a_regional_gemini_costs_more(lab, location, model, factor):
    reply, path = {"usageMetadata": {"promptTokenCount": 10}}, f"/models/{model}:generateContent"
    listed = lab.record(f"/v1beta{path}", {}, reply, host=GOOGLE).input_rate
    row = lab.record(f"/v1/projects/p/locations/{location}/publishers/google{path}", {}, reply, host=VERTEX)
    assert row.input_rate == pytest.approx(listed * factor)


@pytest.mark.parametrize(
    ("host", "path", "rate"),
    [
        (VERTEX, "/v1/projects/p/locations/global/publishers/google/models/gemini-2.5-pro:generateContent", 1.25),
        (VERTEX, "/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-3-7-sonnet:rawPredict", 3),
        ("bedrock-runtime.us-gov-west-1.amazonaws.com", "/model/us-gov.anthropic.claude-opus-5-5/invoke", 4.8),
    ],
)
def test_a_clouds_own_price(lab, host, path, rate):
    reply = message() | {"usageMetadata": {"promptTokenCount": 10}}
    assert lab.record(path, ask(), reply, host=host).input_rate == pytest.approx(rate)


@pytest.mark.parametrize(("category", "cost"), [("bio", 0.8), ("cyber", 0)])
def test_some_refusals_are_billed(lab, category, cost):
    fields = {"content": [], "stop_reason": "refusal", "stop_details": {"category": category}}
    reply = message(usage(200_000, output=0), model="claude-opus-5-5", **fields)
    assert lab.record(MESSAGES, ask(), reply).cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("is_moved_in_between", [True, False])
def test_a_background_response_is_counted_once_when_a_poll_brings_its_usage(lab, is_moved_in_between):
    queued = {"id": "resp_1", "status": "queued", "output": []}
    done = queued | {"status": "completed", "usage": {"input_tokens": 100, "output_tokens": 7}}
    lab.record("/v1/responses", {"model": "gpt-5.4", "input": "Q", "background": True}, queued)
    if is_moved_in_between:
        lab.cli("report")
    for reply in (queued, done, done):
        lab.record("/v1/responses/resp_1", b"", reply, method="GET")
    lab.recorder.save()
    assert query(lab.ledger, "SELECT kind, output_tokens FROM requests JOIN prompts ON id = request_id") == [
        ("main", 7)
    ]


@pytest.mark.parametrize(
    ("path", "reply", "fields", "caveat"),
    [
        ("/v2/chat", {"usage": {}}, {}, "could not be read"),
        (CHAT, b"<html>Sign in</html>", {}, "could not be read"),
        (CHAT, b'data: {"choices": [{"finish_reason": "stop"}]}\n\n', {}, "stream_options.include_usage"),
        (MESSAGES, sse([{"type": "message_start", "message": message()}]), {"client_left": True}, "lower bound"),
    ],
)
def test_nothing_is_skipped_in_silence(lab, path, reply, fields, caveat):
    lab.record(path, ask(), reply, **fields)
    assert caveat in squeezed(lab.cli("report").output)


def test_neither_a_project_id_nor_a_schemas_keys_are_stored(lab):
    model = "projects/secret-project/locations/global/publishers/anthropic/models/claude-opus-5-5"
    schema = {"name": "a", "secret_key": {"name": "b"}}
    agent = lab.warm_agent(model=model, tools=[tool("A", 3000) | {"input_schema": schema}])
    schema["secret_key"]["name"] = "c"
    agent.use("A", 10)
    lab.cli("report")
    assert (lab.last.miss_location, lab.last.input_rate) == ("tools[0].input_schema", 4)
    assert "secret" not in everything_stored(lab.ledger)
