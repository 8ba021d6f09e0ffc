# Which agent sent a call. The first row with a matching entry in `when` wins.
# Signals are explained in docs/configuration.md. A phrase must open a block, so that quoting it changes nothing.
- name: pi # before Claude Code, which it imitates when it holds an OAuth token
  when:
    - header.user-agent: ^pi[/ ]
    - system: ^.{0,80}(running|operating) inside pi, a coding agent harness
    - tool: ^__pi_deferred_placeholder__$
    - header.user-agent: ^claude-cli/
      system: ^You are a context summarization assistant
    - header.user-agent: ^claude-cli/[\d.]+$ # Claude Code adds its entry point
      body.thread.type: continue
      not header.x-claude-code-session-id: .
  session: [header.session-id, header.x-session-id, body.prompt_cache_key]
  summary: ^The conversation history before this point was compacted
  pings: true

- name: opencode
  when:
    - header.user-agent: ^opencode/
    - header.x-opencode-session-id: .
    - system: (?i)^\s*You are opencode\b
  session: [header.x-opencode-parent-session-id, header.x-opencode-session-id, header.x-session-id]
  agent: [header.x-opencode-session-id]
  summary: ^What did we do so far\?

- name: codex
  when:
    - header.user-agent: (?i)^codex[-_ /]
    - header.originator: (?i)^codex
    - header.x-codex-turn-metadata: .
    - system: ^\s*You are Codex\b
  session: [body.client_metadata.session_id, header.session-id, header.session_id, body.prompt_cache_key]
  agent: [body.client_metadata.thread_id, header.thread-id]
  agent_type: [header.x-openai-subagent, body.client_metadata.x-codex-turn-metadata.subagent_kind]
  user_prompt:
    - body.client_metadata.x-codex-turn-metadata.root_turn_id
    - header.x-codex-turn-metadata.root_turn_id
    - body.client_metadata.x-codex-turn-metadata.turn_id
  folder: ^<environment_context>\s*<cwd>(.+?)</cwd>

- name: gemini-cli
  when:
    - header.user-agent: ^GeminiCLI
    - system: ^\s*You are Gemini CLI\b
  session: [body.request.session_id]

- name: roo-code # before Cline, from which it was forked
  when:
    - header.user-agent: (?i)^roo-?code/
    - header.x-title: ^Roo Code$
    - system: ^\s*You are Roo, an?\b
  session: [header.session_id]

- name: cline
  when:
    - header.x-title: ^Cline$
    - system: ^\s*(You are Cline\b|Summarize the provided coding session)
    - header.user-agent: ^ai-sdk
      tool: ^run_commands$
  session: [body.session_id, header.x-task-id]

- name: goose
  when:
    - header.x-title: ^goose$
    - header.agent-session-id: .
    - system: ^.{0,80}(AI agent called goose|subagent within the goose AI framework)
  session: [header.agent-session-id]

- name: aider
  when:
    - header.x-title: ^Aider$
    - system: ^\s*Act as an expert (software developer\b|code analyst\b|architect engineer\b)
    - system: ^.{0,80}generates concise, one-line Git commit messages
    - system: ^\s*\*Briefly\* summarize this partial conversation
  pings: true

- name: claude-code
  when:
    - header.user-agent: ^claude-(cli|code)/
    - header.x-claude-code-session-id: .
    - header.x-claude-code-request-class: .
    - system: "^(x-anthropic-billing-header:|You are Claude Code, |You are a Claude agent, built on)"
    - path: /api/hello$
  session: [header.x-claude-code-session-id, body.metadata.user_id.session_id]
  agent: [header.x-claude-code-agent-id]
  agent_type: [header.x-claude-code-agent-type]
  user_prompt: [header.x-claude-code-prompt-id]
  notice: ^\s*(<system-reminder>\s*)?(\[SYSTEM NOTIFICATION|<task-notification>)
  summary: (?s)^.{0,200}This session is being continued from a previous
  folder: "(?m)^ - Primary working directory: (.+)$"

- name: unknown
  when: [{}]
  session: [header.x-session-id, header.session-id, header.x-grok-conv-id, body.session_id]
