# Why a call was made. The first matching rule of the call's harness wins, and a call with none is `main`.
# Within a harness: headers first, then the system prompt, then the last user message.
- {id: any.prewarm, kind: prewarm, when: {body.generate: ^false$}}
- {id: any.prewarm-option, kind: prewarm, when: {body.prompt_cache_options.prewarm: ^true$}}
- {id: any.prewarm-no-output, kind: prewarm, when: {body.max_tokens: ^0$}}

- {id: claude-code.class-main, kind: main, when: {header.x-claude-code-request-class: ^main$}}
- {id: claude-code.manual-compaction, kind: compaction, when: {header.x-claude-code-compaction: ^manual$}}
- {id: claude-code.class-compaction, kind: compaction, when: {header.x-claude-code-request-class: ^compaction$}}
- {id: claude-code.class-subagent, kind: subagent, when: {header.x-claude-code-request-class: ^subagent$}}
- {id: claude-code.title, kind: title, when: {system: '^\s*You are naming a coding session'}}
- {id: claude-code.rename, kind: title, when: {system: '^\s*Generate a short kebab-case name'}}
- id: claude-code.permission
  kind: permission_check
  when: {system: '^\s*You are a security monitor for autonomous AI'}
- {id: claude-code.progress, kind: progress, when: {system: '^\s*You write a 3-5 word progress label'}}
- id: claude-code.job-state
  kind: progress
  when: {system: '^\s*A user kicked off a Claude Code agent'}
- {id: claude-code.job-label, kind: title, when: {user: '^2-4 word lowercase label for this job', not tool: .}}
- {id: claude-code.hook, kind: hook, when: {system: '^\s*You are evaluating a [\w -]{0,20}hook'}}
- {id: claude-code.compaction, kind: compaction, when: {user: '^\s*CRITICAL: Respond with TEXT ONLY'}}
- {id: claude-code.recap, kind: recap, when: {user: '^\s*The user stepped away and is coming back'}}
- {id: claude-code.suggestion, kind: suggestion, when: {user: '^\s*\[SUGGESTION MODE:'}}
- id: claude-code.side-question
  kind: side_question
  when: {user: '^\s*(<system-reminder>\s*)?This is a side question from the user'}
- {id: claude-code.web-fetch, kind: web_fetch, when: {user: '^\s*Web page content:\n---', not tool: .}}
- id: claude-code.web-search
  kind: web_search
  when: {user: '^\s*Perform a web search for the query:', not tool: ^(?!web_search$)}
- {id: claude-code.quota, kind: quota, when: {body.max_tokens: ^1$, user: ^quota$}}
- {id: claude-code.probe, kind: probe, when: {body.max_tokens: ^1$, not tool: .}}
- {id: claude-code.keepalive, kind: keepalive, when: {body.max_tokens: ^1$}}
- {id: claude-code.class-auxiliary, kind: unknown, when: {header.x-claude-code-request-class: ^auxiliary$}}
- {id: claude-code.agent-id, kind: subagent, when: {header.x-claude-code-agent-id: .}}
- id: claude-code.subagent-flag
  kind: subagent
  when: {system: '^x-anthropic-billing-header:[^\n]*cc_is_subagent=true'}
# These also name the type of a subagent that an earlier rule found.
- id: claude-code.explore
  kind: subagent
  agent_type: Explore
  when: {system: '^\s*You are a file search specialist'}
- id: claude-code.plan
  kind: subagent
  agent_type: Plan
  when: {system: '^\s*You are a software architect and planning specialist'}
- id: claude-code.general
  kind: subagent
  agent_type: general-purpose
  when: {system: '^\s*You are an agent for Claude Code'}
- id: claude-code.guide
  kind: subagent
  agent_type: claude-code-guide
  when: {system: '^\s*You are the Claude guide agent'}
- id: claude-code.statusline
  kind: subagent
  agent_type: statusline-setup
  when: {system: '^\s*You are a status line setup agent'}
- {id: claude-code.fork, kind: subagent, agent_type: fork, when: {history: '^\s*<fork-boilerplate>'}}

- id: codex.manual-compaction
  kind: compaction
  when: {body.client_metadata.x-codex-turn-metadata.compaction.trigger: ^manual$}
- id: codex.compaction
  kind: compaction
  when: {body.client_metadata.x-codex-turn-metadata.request_kind: ^compaction$}
- id: codex.compaction-header # a WebSocket's headers describe only its first turn
  kind: compaction
  when: {header.x-codex-turn-metadata.request_kind: ^compaction$, not body.type: ^response.create$}
- id: codex.title
  kind: title
  when: {header.x-codex-turn-metadata.thread_source: ^thread_title$}
- id: codex.side-chat
  kind: side_question
  when: {header.x-codex-turn-metadata.thread_source: ^tui_side_chat$}
- {id: codex.guardian, kind: permission_check, when: {header.x-openai-subagent: ^guardian$}}
- {id: codex.checkpoint, kind: compaction, when: {user: '^.{0,40}CONTEXT CHECKPOINT COMPACTION'}}
- {id: codex.subagent, kind: subagent, when: {header.x-openai-subagent: .}}
- id: codex.subagent-source
  kind: subagent
  when: {header.x-codex-turn-metadata.thread_source: ^subagent$}
- {id: codex.title-prompt, kind: title, when: {user: '^Generate a concise, single-line task title'}}
- id: codex.recap
  kind: recap
  when: {user: ^Write a brief catch-up, not header.x-codex-turn-metadata.thread_source: ^user$}

- {id: opencode.title, kind: title, when: {system: '^\s*You are a title generator'}}
- id: opencode.compaction
  kind: compaction
  when: {system: '^\s*You are an? (anchored )?context summarization'}
- {id: opencode.subagent, kind: subagent, when: {header.x-opencode-parent-session-id: .}}
- id: opencode.explore
  kind: subagent
  agent_type: explore
  when: {system: '^\s*You are a file search specialist'}

- {id: pi.compaction, kind: compaction, when: {system: '^\s*You are a context summarization assistant'}}
- {id: pi.keepalive, kind: keepalive, when: {body.max_tokens: ^1$}}

- {id: gemini-cli.router, kind: router, when: {system: '^\s*You are a specialized Task Routing AI'}}
- {id: gemini-cli.compaction, kind: compaction, when: {system: '^\s*.{0,80}distilling chat history'}}
- {id: gemini-cli.next-speaker, kind: router, when: {user: '^\s*Analyze \*only\* the content and structure'}}
- {id: gemini-cli.subagent, kind: subagent, when: {tool: ^complete_task$}}

- id: aider.commit
  kind: commit_message
  when: {system: '^.{0,80}generates concise, one-line Git commit messages'}
- {id: aider.summary, kind: compaction, when: {system: '^\s*\*Briefly\* summarize this partial conversation'}}
- id: aider.editor
  kind: subagent
  agent_type: editor
  when: {system: '^\s*Act as an expert software developer who edits source code'}
- {id: aider.keepalive, kind: keepalive, when: {body.max_tokens: ^1$}}

- {id: cline.compaction, kind: compaction, when: {system: '^\s*Summarize the provided coding session'}}
- {id: cline.subagent, kind: subagent, when: {tool: ^run_commands$, not system: '^\s*You are Cline\b'}}

- {id: goose.subagent, kind: subagent, when: {system: '^.{0,80}subagent within the goose AI framework'}}
- {id: goose.title, kind: title, when: {system: '^\s*Generate a short title', not tool: .}}
- id: goose.compaction
  kind: compaction
  when: {system: '(?s)^.{0,400}\*\*Conversation History:\*\*', not tool: .}

- id: roo-code.compaction
  kind: compaction
  when: {system: '^\s*You are a helpful AI assistant tasked with summarizing conversations'}
- id: roo-code.condense
  kind: compaction
  when: {user: '^\s*CRITICAL: This summarization request is a SYSTEM OPERATION'}
