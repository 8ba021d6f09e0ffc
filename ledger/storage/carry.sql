-- The cost of `calls`, charged to the pieces of context that caused it. docs/profile.md explains the columns.
WITH rated AS (
    SELECT id, session_id, calls.conversation_id, harness, kind, agent_id, agent_type, user_prompt_id,
           segment_id, reply, coalesce(cost_usd, 0) AS billed,
           coalesce(carried_tokens, 0) AS carried,
           least(coalesce(cache_read_tokens, 0), carried) AS cached,
           -- A seller may report a cost and publish no rates. Output usually costs five times the input.
           billed / greatest(1, carried + 5 * output_tokens) AS flat_usd,
           coalesce(read_rate / 1e6, flat_usd) AS listed_read,
           coalesce(fresh_rate / 1e6, write_rate / 1e6, flat_usd) AS listed_fresh,
           cached * listed_read + (carried - cached) * listed_fresh AS listed_usd,
           if(listed_usd > billed, billed / listed_usd, 1) AS discount
    FROM calls LEFT JOIN prompts ON id = request_id
    WHERE uncached_tokens IS NOT NULL
), priced AS MATERIALIZED (
    SELECT * EXCLUDE (flat_usd, listed_read, listed_fresh, listed_usd, discount),
           listed_read * discount AS read_usd, listed_fresh * discount AS fresh_usd,
           billed - listed_usd * discount AS reply_usd
    FROM rated
), segments AS (
    SELECT segment_id, max(carried) AS reach,
           unnest(arg_min({session_id: session_id, conversation_id: conversation_id, harness: harness,
                           agent_id: agent_id, agent_type: agent_type,
                           agents_prompt: if(agent_id IS NULL, NULL, user_prompt_id)}, carried))
    FROM priced WHERE segment_id IS NOT NULL GROUP BY 1
), changes AS (
    -- Along a segment, a call pays the read price from 0, the fresh price from `cached`, and nothing from `carried`.
    -- The curve goes by a hash of the segment's id, since numbers sort in half the time.
    SELECT hash(segment_id) AS segment, unnest([0, cached, carried]) AS place,
           unnest([read_usd, fresh_usd - read_usd, -fresh_usd]) AS usd, unnest([1, 0, -1]) AS carriers
    FROM priced WHERE segment_id IS NOT NULL
), curve AS MATERIALIZED (
    -- So what all its calls pay for the first x tokens is slope * x - intercept.
    SELECT segment, place, sum(sum(usd)) OVER so_far AS slope, sum(sum(usd) * place) OVER so_far AS intercept,
           sum(sum(carriers)) OVER so_far AS carriers
    FROM changes GROUP BY segment, place
    WINDOW so_far AS (PARTITION BY segment ORDER BY place ROWS UNBOUNDED PRECEDING)
), sent AS (
    SELECT piece.* EXCLUDE (segment), segments.* EXCLUDE (segment_id), head.carriers,
           tail.slope * (start + tokens) - tail.intercept - (head.slope * start - head.intercept) AS life_usd,
           coalesce(tokens * first.read_usd + (first.fresh_usd - first.read_usd)
                    * greatest(0, start + tokens - greatest(start, first.cached)), 0) AS first_usd
    FROM (SELECT *, hash(segment_id) AS segment FROM pieces SEMI JOIN segments USING (segment_id)) piece
    ASOF JOIN curve head ON piece.segment = head.segment AND start >= head.place
    ASOF JOIN curve tail ON piece.segment = tail.segment AND start + tokens >= tail.place
    JOIN segments ON piece.segment_id = segments.segment_id AND start < reach
    LEFT JOIN priced first ON if(is_kept, NULL, request_id) = first.id AND piece.segment_id = first.segment_id
), produced AS (
    -- What is left of a call's cost is its reply's. A side call is one piece, named by its kind.
    SELECT * EXCLUDE (reply), list_sum([it.size FOR it IN reply]) AS whole,
           unnest(if(whole > 0, reply, [NULL])) AS piece
    FROM priced
), charged AS (
    SELECT session_id, conversation_id, harness, coalesce(agents_prompt, user_prompt_id) AS user_prompt_id,
           agent_id, agent_type, segment_id, request_id, part, tool, call_id, file, skill, tokens, size,
           carriers::BIGINT AS calls, first_usd AS added_usd, greatest(0, life_usd - first_usd) AS carried_usd,
           coalesce(cuttable, 0) AS cuttable, coalesce(noise, 0) AS noise, coalesce(is_kept, false) AS is_kept
    FROM sent
    UNION ALL BY NAME
    SELECT session_id, conversation_id, harness, user_prompt_id, agent_id, agent_type, id AS request_id,
           coalesce(piece.part, CASE WHEN kind NOT IN ('main', 'subagent') THEN kind
                                     WHEN segment_id IS NULL THEN 'unattributed' ELSE 'assistant' END) AS part,
           piece.tool, piece.call_id, piece.file, piece.skill, 0 AS tokens, 0 AS calls,
           reply_usd * coalesce(piece.size / whole, 1) AS added_usd, 0 AS carried_usd, 0 AS cuttable, 0 AS noise,
           false AS is_kept
    FROM produced
)
SELECT *, added_usd + carried_usd AS cost_usd,
       if(starts_with(tool, 'mcp__'), split_part(tool, '__', 2), NULL) AS server
FROM charged
