# Who serves a call. The first row whose `hosts` or `path` matches wins; behind a gateway, `models` decides.
# The proxy decrypts only these hosts and those that the user adds.
- name: anthropic
  hosts: [api.anthropic.com, aws-external-anthropic.*.api.aws, claude.googleapis.com]
  models: ^claude
  takes_ttl: true
- name: bedrock
  hosts: [bedrock-runtime.*.amazonaws.com, bedrock-runtime-fips.*.amazonaws.com, bedrock-mantle.*.api.aws]
  path: /model/.+/(invoke|converse|count-tokens)
  price_list: aws
  takes_ttl: true
- name: vertex
  hosts: [aiplatform.googleapis.com, "*-aiplatform.googleapis.com", aiplatform.*.rep.googleapis.com]
  path: /publishers/[^/]+/models/
  price_list: google
  serves_grpc: true
  takes_ttl: true
- name: azure
  hosts: ["*.services.ai.azure.com", "*.openai.azure.com", "*.cognitiveservices.azure.com"]
  takes_ttl: true
- name: openai
  hosts: [api.openai.com, "*.api.openai.com", chatgpt.com]
  models: ^(gpt-|o\d|codex|chatgpt)
- name: google
  hosts: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]
  models: ^(models/)?gemini
  serves_grpc: true
- name: deepseek
  hosts: [api.deepseek.com]
  models: ^deepseek
- name: xai
  hosts: [api.x.ai]
  models: ^grok
  price_list: x-ai
  serves_grpc: true
- name: openrouter
  hosts: [openrouter.ai]
  models: ^(anthropic|openai|google|deepseek|x-ai)/
  takes_ttl: true
