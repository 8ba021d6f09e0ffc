# What to do about a miss. The most specific key wins: `cause/sort`, then `cause`.
# Under each, a harness's own text replaces `any`. `title` heads the advice.
ttl_expired:
  title: The cache expires between turns
  any: >-
    Come back within the TTL, or compact before a break. `cacheprof whatif` shows whether a longer TTL
    or keep-warm would have paid.
  codex: &no_ttl Compact before a break, or start a new session after it.
  gemini-cli: *no_ttl
ttl_expired/slow tool:
  title: The cache expires while a tool runs
  any: >-
    Run long commands in the background, so that the agent keeps talking while they run. If it was waiting
    for your permission, allow that command. `cacheprof run --keep-warm` covers both.
  codex: &in_background Run long commands in the background. If it was waiting for your approval, allow that command.
  gemini-cli: *in_background
ttl_expired/slow generation:
  title: The cache expires during a long reply
  any: The TTL counts from the start of a request. Lower the effort or the output limit, or use the 1h TTL.
model_changed:
  title: The model changes mid-conversation
  any: Keep to one model for a conversation. Give work for another model to a subagent or a new session.
  claude-code: >-
    Choose the model before the first prompt. Avoid /model and opusplan mid-session; use a subagent,
    or /clear first.
params_changed:
  title: A setting changes mid-conversation
  any: Keep this setting fixed for a conversation, and change it only when starting a new one.
  claude-code: Set /effort and /fast before the first prompt, or just after /clear or /compact.
params_changed/ttl:
  any: Choose the TTL before a conversation starts. A 1h marker does not read a 5m entry.
params_changed/image:
  any: Attach images early in a conversation, or give them to a subagent.
params_changed/beta:
  any: Check whether an upgrade or a gateway dropped the header, and send it on every call.
params_changed/key order:
  any: Serialise `tools`, `system` and `messages` in the same order on every call.
account_changed:
  title: Calls move between accounts
  any: Caches belong to one workspace. Pin each session to one key, and make your gateway's routing sticky.
account_changed/upstream:
  any: Pin the host. On OpenRouter, send `provider.order` with `allow_fallbacks` off.
cache_key_changed/shared prefix:
  any: Give the calls that share a prefix the same prompt_cache_key.
cache_key_changed:
  title: The cache key changes
  any: Send one prompt_cache_key for the whole session, and give subagents and forks their parent's.
tools_changed:
  title: The tool list is unstable
  any: >-
    Fix the tool list at the first turn and keep its descriptions constant. Add tools later by
    deferred loading or in an appended message.
  claude-code: >-
    Leave tool search on, so that MCP tools stay out of the prefix. Connect servers, deny tools and
    upgrade Claude Code between sessions, not during one.
tools_changed/load:
  any: Load the tools that you will need at the start of a session, while its history is short.
tools_changed/reordered:
  any: Sort the tools by name before sending them.
tools_changed/key order:
  any: Serialise schemas deterministically, with sorted keys and sorted `required` lists.
tools_changed/line order:
  any: Sort the list inside this tool's definition, so that it reads the same on every call.
system_changed:
  title: The system prompt changes
  any: Keep the system prompt the same on every call. Put what differs in a message after it.
  claude-code: >-
    Resume with the same Claude Code version, folder and flags. If you use --append-system-prompt,
    keep its text constant.
system_changed/volatile:
  title: Volatile text sits above a breakpoint
  any: >-
    Move the changing text into the newest user message, and leave the earlier ones as they were sent.
    Put what never changes first, then the project, then the user.
  opencode: OpenCode puts the date and folder in its system prompt. Start a new session after midnight or a move.
  aider: Aider puts the date in its system prompt. Start a new chat after midnight.
  cline: Cline puts the date in its system prompt. Start a new task after midnight.
system_changed/new version:
  any: Finish or compact a long session before you upgrade the agent.
system_changed/load:
  any: Load the skills that you will need at the start of a session, while its history is short.
system_changed/billing block:
  any: Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 when Claude Code talks to anything but api.anthropic.com.
history_changed:
  title: Earlier messages are edited
  any: >-
    Only append to the history, and resend exactly what was sent. Look for a hook, plugin or proxy
    that trims or reshapes old messages. If you must prune, do it rarely and in bulk.
  aider: Adding or editing files rewrites the prefix. Add files at the start, and pass `--map-refresh files`.
history_changed/varying first:
  title: What varies comes before what is shared
  any: >-
    Send the shared content first, in a block of its own, and the question after it. On a model that
    needs markers, mark that block.
history_changed/microcompaction:
  any: The agent clears old results when its context is nearly full. Run /compact or /clear between tasks.
history_changed/server edit:
  any: Each clearing rewrites the cache after it. Raise its trigger and `clear_at_least`, so that it is rare.
history_changed/whitespace:
  any: Store each message exactly as it was sent. Do not trim or normalise it on the way back.
history_changed/thinking dropped:
  any: Use a model that keeps its thinking (Opus 4.5, Sonnet 4.6, Haiku 5.5 or later), or turn thinking off.
breakpoints_missing:
  title: Requests have no cache marker
  any: >-
    Add `"cache_control": {"type": "ephemeral"}` at the top level of the request, or on its last
    block. If the agent does, a gateway is removing it.
  claude-code: Unset DISABLE_PROMPT_CACHING, and check that your gateway passes cache_control through.
  aider: Pass `--cache-prompts`, with a model that has `cache_control` in its model settings, such as `sonnet`.
breakpoints_missing/shared prefix:
  title: The prefix that calls share has no marker
  any: &mark_shared >-
    Put `"cache_control": {"type": "ephemeral"}` on the last block that is the same in every call. A marker
    after text that varies is never read.
  aider: Pass `--cache-prompts`.
  claude-code: Unset DISABLE_PROMPT_CACHING, and check that your gateway passes cache_control through.
breakpoint_stuck/shared prefix:
  title: The marker stops short of what calls share
  any: *mark_shared
breakpoint_stuck:
  title: The last marker does not advance
  any: Move the last marker to the newest block on every call, tool results included.
  cline: Cline marks only your last typed message. Keep tool loops short, or use its OpenRouter provider.
lookback_overflow:
  title: Turns outrun the marker's lookback
  any: Keep a second marker at the previous request's tail, at most 20 blocks behind the new one.
too_early:
  title: Requests go out before the cache is readable
  any: Wait for the first reply to begin before sending others that share its prefix.
below_minimum:
  title: Prompts are too short to cache
  any: None is needed. The prompt is shorter than this model can cache.
unexplained:
  title: Misses whose cause is out of sight
  any: Record such a session with `cacheprof run`, which sees the prompt and can name the change.
unexplained/no change:
  title: The provider drops entries
  any: Probably nothing on your side. If it keeps happening behind a gateway, make its routing sticky.
compaction:
  title: Compaction does not reuse the prefix
  any: >-
    Append the summary instruction to the unchanged conversation, so that it reads the cache. If the
    agent cannot, compact less often.
polling:
  title: Frequent polls reread a large prefix
  any: Give periodic checks a small prompt of their own on a cheap model, or poll less often.
  claude-code: Raise the /loop interval, or run the check as a subagent.
markers:
  title: Markers break the API's rules
  any: Send at most four markers, the top-level one included, with every 1h marker before any 5m marker.
dropped:
  title: A cache feature silently disappeared
  any: Check whether an upgrade, a gateway or a plan limit removed it, and pin it in the agent's settings.
  claude-code: Pin the TTL with `promptCacheTtl` in settings.json, and check that your gateway passes anthropic-beta on.
unused_tools:
  title: Tools that were never called fill the prompt
  any: Remove them before the next session. Changing the tools of one that is under way loses its cache.
  claude-code: >-
    From the next session on, name them in `--disallowedTools`. Doing it mid-session loses the cache.
unused_tools/mcp:
  any: Leave them out of their MCP servers' tool lists before the next session. Doing it mid-session loses the cache.
unused_tools/built-in:
  any: Remove them before the next session. Changing the tools of one that is under way loses its cache.
  claude-code: Name them in `--disallowedTools` when you start the next session. Doing it mid-session loses the cache.
unused_servers:
  title: MCP servers that were never called fill the prompt
  any: Switch them off before the next session. Doing it mid-session loses the cache.
  claude-code: Disable them with /mcp before the next session. Doing it mid-session loses the cache.
  codex: Set `enabled = false` under their `[mcp_servers.NAME]` in config.toml before the next session.
unused_skills:
  title: Skills that were never used are listed in the prompt
  any: Remove them, or the plugin that brings them, before the next session.
  claude-code: 'Remove them, or put `disable-model-invocation: true` in their SKILL.md, before the next session.'
costly_results:
  title: Single results cost over a dollar each to carry
  any: Ask for a range of lines or a quieter command, or have a subagent read it and report back.
repeated_reads:
  title: Unchanged files are read again
  any: Tell the agent, in its memory file, not to read a file again that it has in its context.
compact_at:
  title: Contexts grow large before they are compacted
  any: Compact, or start a new session, at about {tokens} tokens.
  claude-code: 'Set `"autoCompactWindow": {tokens}` in settings.json.'
  codex: Set `model_auto_compact_token_limit = {tokens}` in config.toml.
fresh_start:
  title: Large conversations are resumed after their cache has expired
  any: After a long break, start a new session with a short brief, unless the task needs the whole history.
  claude-code: After a long break, use /clear and give a short brief, unless the task needs the whole history.
  codex: After a long break, use /new and give a short brief, unless the task needs the whole history.
subagent_model:
  title: Subagents run on a costly model
  any: Give the subagents that only search or read a cheaper model.
  claude-code: 'Put `model: haiku` in the agent''s file, or set CLAUDE_CODE_SUBAGENT_MODEL for all of them.'
large_results:
  title: Long tool results are carried on every turn
  any: >-
    Ask for narrower reads and quieter commands. The figure is what each result cost beyond its first
    8,000 characters.

# The setting for each TTL. `main` and `subagent` are the conversations that it applies to.
1h:
  any: Run with `cacheprof run --ttl 1h`.
  claude-code: Set ENABLE_PROMPT_CACHING_1H=1.
  pi: Set PI_CACHE_RETENTION=long.
1h/main:
  any: Run with `cacheprof run --ttl auto`.
  claude-code: 'Set `"promptCacheTtl": "1h"` in settings.json.'
  pi: Set PI_CACHE_RETENTION=long.
1h/subagent:
  any: Run with `cacheprof run --ttl auto`.
  claude-code: 'Set `"subagentPromptCacheTtl": "1h"` in settings.json.'
5m:
  any: Run with `cacheprof run --ttl 5m`.
  claude-code: 'Set `"promptCacheTtl": "5m"` in settings.json, and unset ENABLE_PROMPT_CACHING_1H.'
  pi: Unset PI_CACHE_RETENTION.
5m/subagent:
  any: Run with `cacheprof run --ttl auto`.
  claude-code: 'Set `"subagentPromptCacheTtl": "5m"` in settings.json.'
best_per_kind:
  any: Run with `cacheprof run --ttl auto`.
keep_warm_5m:
  any: Run with `cacheprof run --ttl 5m --keep-warm`.
keep_warm_1h:
  any: Run with `cacheprof run --ttl 1h --keep-warm`.
