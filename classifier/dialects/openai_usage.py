"""What Chat Completions and Responses share: a prompt count that includes the cache, and cache options."""

from classifier.json_values import amount, count, name, obj, text
from classifier.values import TTL_SECONDS, Charge, Json, Reply, Usage

EXPLICIT_MARKER = "prompt_cache_breakpoint"
_XAI_TICKS_PER_USD = 1e10
_OTHER_READ_FIELDS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")  # DeepSeek, Mistral, Moonshot


def cache_options(body: Json) -> Json:
    options = obj(body.get("prompt_cache_options"))
    retention = str(options.get("ttl") or body.get("prompt_cache_retention"))
    return {
        "cache_key": name(body.get("prompt_cache_key")),
        "retention": retention if retention in (*TTL_SECONDS, "in_memory") else None,
        "markers_required": options.get("mode") == "explicit",
    }


def bill(reply: Reply, response: Json, prompt_field: str, output_field: str) -> None:
    if tier := name(response.get("service_tier")):
        reply.price_context["service_tier"] = tier
    reported = obj(response.get("usage"))
    prompt = count(reported.get(prompt_field))
    if prompt is None:
        return
    details = obj(reported.get(f"{prompt_field}_details"))
    reads = (details.get("cached_tokens"), *map(reported.get, _OTHER_READ_FIELDS))
    read = next((it for it in map(count, reads) if it is not None), None)
    # OpenRouter can report the same tokens as both read and written.
    unread = max(0, prompt - (read or 0))
    write = min(unread, count(details.get("cache_write_tokens", details.get("cache_creation_input_tokens"))) or 0)
    output = count(reported.get(output_field)) or 0
    output_details = obj(reported.get(f"{output_field}_details"))
    reasoning = count(output_details.get("reasoning_tokens"))
    # xAI and Gemini count thinking only in the total.
    surplus = (count(reported.get("total_tokens")) or 0) - prompt - output
    if surplus > 0 and (surplus == reasoning or "gemini" in text(response.get("model"))):
        output, reasoning = output + surplus, surplus
    reply.media_tokens = {
        "input_audio": count(details.get("audio_tokens")) or 0,
        "output_audio": count(output_details.get("audio_tokens")) or 0,
        "output_image": count(output_details.get("image_tokens")) or 0,
    }
    reply.opening = Usage(
        uncached=unread - write,
        read=read,
        write=write,
        write_12h=min(write, count(obj(details.get("cache_write_tokens_details")).get("ttl_12h_tokens")) or 0),
        output=output,
        reasoning=reasoning,
    )
    reply.charges = [Charge(reply.opening)]
    reply.cost_usd = reported_cost(reported)


def reported_cost(reported: Json) -> float | None:
    if (ticks := amount(reported.get("cost_in_usd_ticks"))) is not None:
        return ticks / _XAI_TICKS_PER_USD
    cost = amount(obj(reported.get("cost")).get("total_cost", reported.get("cost")))
    if cost is not None and reported.get("is_byok"):
        # With the user's own key, OpenRouter's figure is only its fee.
        cost += amount(obj(reported.get("cost_details")).get("upstream_inference_cost")) or 0
    return cost
