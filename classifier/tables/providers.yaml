# Who sells a call. The first row whose `hosts` match wins, and the proxy decrypts those hosts.
# A seller whose one host genai-prices names needs no row. Behind an unknown gateway, `path` or `models` decides.
# `price_list` is its id in genai-prices. A seller that has none there is priced by the model's name.
- name: anthropic
  hosts: [api.anthropic.com, aws-external-anthropic.*.api.aws, claude.googleapis.com]
  models: ^(anthropic/)?claude
  takes_ttl: true
- name: bedrock
  hosts: [bedrock-runtime.*.amazonaws.com, bedrock-runtime-fips.*.amazonaws.com, bedrock-mantle.*.api.aws]
  path: /model/.+/(invoke|converse|count-tokens)
  models: ^([a-z-]+\.)?anthropic\.claude
  aliases: [amazon-bedrock]
  price_list: aws
  takes_ttl: true
- name: vertex
  hosts:
    - aiplatform.googleapis.com
    - aiplatform.mtls.googleapis.com
    - "*-aiplatform.googleapis.com"
    - aiplatform.*.rep.googleapis.com
  path: /publishers/[^/]+/models/
  aliases: [google-vertex, google-vertex-anthropic]
  price_list: google
  serves_grpc: true
  takes_ttl: true
- name: azure
  hosts: ["*.services.ai.azure.com", "*.openai.azure.com", "*.cognitiveservices.azure.com"]
  takes_ttl: true
- name: openai
  hosts: [api.openai.com, "*.api.openai.com", chatgpt.com, gov.chatgpt.com]
  models: ^(openai/)?(gpt-(?!oss)|o\d|codex|chatgpt)
  aliases: [openai-codex]
- name: google
  hosts: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]
  models: ^(models/|google/)?gemini
  serves_grpc: true
- name: deepseek
  hosts: [api.deepseek.com]
  models: ^deepseek-(chat|reasoner|v\d-(flash|pro))$ # its API's own names; the weights go by others
- name: xai
  hosts: [api.x.ai]
  models: ^(x-ai/)?grok
  price_list: x-ai
  serves_grpc: true
- name: openrouter
  hosts: [openrouter.ai, eu.openrouter.ai, us.openrouter.ai]
  takes_ttl: true
- {name: github-copilot, hosts: [api.githubcopilot.com, "api.*.githubcopilot.com"]}
- {name: moonshotai, hosts: [api.moonshot.ai, api.moonshot.cn, api.kimi.com], aliases: [kimi-coding, kimi-for-coding]}
- {name: minimax, hosts: [api.minimax.io, api.minimaxi.com]}
- {name: qwen, hosts: ["dashscope*.aliyuncs.com", "*.dashscope.aliyuncs.com", portal.qwen.ai], aliases: [alibaba]}
- {name: mistral, hosts: [api.mistral.ai, codestral.mistral.ai]}
- {name: cohere, hosts: [api.cohere.ai, api.cohere.com]}
- {name: opencode, hosts: [opencode.ai]}
- {name: vercel, hosts: [ai-gateway.vercel.sh], aliases: [vercel-ai-gateway]}
- {name: cloudflare-gateway, hosts: [gateway.ai.cloudflare.com], aliases: [cloudflare-ai-gateway]}
- {name: cline, hosts: [api.cline.bot]}
- {name: kilo, hosts: [api.kilo.ai]}
- {name: ollama-cloud, hosts: [ollama.com]}
- {name: local, aliases: [ollama, oss, lmstudio, llama.cpp, llamacpp, vllm]}
