# How each model's cache behaves. Every row whose `models` matches applies, and later rows win.
- models: ""
  explicit: false
  ttl_seconds: 300
  minimum_tokens: 1024
  settings: # the first section that a change of each setting loses
    tool_choice: messages
    effort: messages
    thinking: messages
    thinking_budget: messages
    format: system
    verbosity: system
    speed: system
    service_tier: tools
    cached_content: tools
  defaults: {tool_choice: auto, speed: standard, thinking: disabled, service_tier: auto}

- models: claude|nova|application-inference-profile # which hides the model; on Bedrock those need markers
  explicit: true
  lookback: 20
- models: claude
  takes_ttl: true
  defaults: &claude {tool_choice: auto, speed: standard, thinking: disabled, service_tier: auto, effort: high}
- models: claude-\w+-[5-9]\b
  defaults: &claude5 {<<: *claude, thinking: adaptive}
- models: claude-(opus|haiku)-5[-.]5\b
  defaults: {<<: *claude5, effort: medium}
- models: claude-fable-5[-.][1-9]\b|claude-\w+-(5[-.][5-9]|[6-9])\b
  binds_thinking: true
- models: claude-(fable|mythos|opus)-5|claude-(sonnet|haiku)-5[-.][5-9]\b
  minimum_tokens: 512
- models: claude-(opus-4[-.]7|mythos-preview|3[-.]5-haiku|3-haiku)
  minimum_tokens: 2048
- models: claude-(opus-4[-.][56]|haiku-4[-.]5)
  minimum_tokens: 4096
- models: claude-(3|haiku-4|sonnet-4([-.]5|[-@]2025|$)|opus-4([-.]1|[-@]2025|$))
  strips_thinking: true
- models: claude-3|anthropic\.claude-(sonnet|opus)-4(-1)?-2025 # some clouds refuse a TTL on these
  takes_ttl: false
- models: claude-fable-5[-.]1
  ignores: [effort]
  system_spelling_matters: true

- models: gpt-5[-.][6-9]\b|gpt-[6-9]
  ttl_seconds: 1800
- models: gemini
  minimum_tokens: 4096
- models: gemini-2
  minimum_tokens: 2048
- models: deepseek
  minimum_tokens: 128
  ttl_seconds: 3600 # unpublished; reported as hours
