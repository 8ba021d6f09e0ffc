-- docs/ledger.md explains each column. DuckDB 1.4 must be able to read everything here.
CREATE TABLE requests (
    id VARCHAR NOT NULL,
    flow_id VARCHAR,
    started_at TIMESTAMP,
    session_id VARCHAR,
    conversation_id VARCHAR,
    previous_id VARCHAR,
    harness VARCHAR,
    provider VARCHAR,
    model VARCHAR,
    kind VARCHAR,
    agent_type VARCHAR,
    rule VARCHAR,
    status INTEGER,
    outcome VARCHAR,
    uncached_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    cache_write_1h_tokens BIGINT,
    output_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    breakpoints INTEGER,
    breakpoints_1h INTEGER,
    ttfb_ms DOUBLE,
    duration_ms DOUBLE,
    rewrites VARCHAR,
    miss_cause VARCHAR,
    miss_location VARCHAR,
    miss_detail VARCHAR,
    lost_tokens BIGINT,
    wasted_usd DOUBLE,

    miss_sort VARCHAR,
    miss_also VARCHAR,
    provider_miss_reason VARCHAR,
    provider_agrees BOOLEAN,
    prefix_change VARCHAR,
    dropped_features VARCHAR,

    project VARCHAR,
    git_branch VARCHAR,
    tag VARCHAR,
    run_id VARCHAR,
    user_label VARCHAR,
    source VARCHAR,
    response_id VARCHAR,
    unread VARCHAR,
    subscription BOOLEAN,
    markers STRUCT(path VARCHAR, ttl VARCHAR)[],
    ttl_seconds INTEGER,
    cache_retention VARCHAR,
    rate_limits MAP(VARCHAR, VARCHAR),

    cost_source VARCHAR,
    price_context VARCHAR,
    cache_write_12h_tokens BIGINT,
    web_searches INTEGER,
    file_searches INTEGER,
    passes STRUCT(
        model VARCHAR, uncached BIGINT, read BIGINT, write BIGINT, write_1h BIGINT, output BIGINT
    )[],
    input_rate DOUBLE,
    read_rate DOUBLE,
    write_rate DOUBLE,
    write_1h_rate DOUBLE,

    reusable_tokens BIGINT,
    idle_seconds DOUBLE,
    kept_warm BOOLEAN,
    shared_tokens BIGINT,
    shared_idle_seconds DOUBLE,
    shared_with VARCHAR,
    removed_tokens BIGINT
);

CREATE TABLE prompts (
    request_id VARCHAR NOT NULL,
    conversation_id VARCHAR,
    account VARCHAR,
    cache_key VARCHAR,
    base_id VARCHAR,
    kept INTEGER[][],
    blocks STRUCT(
        "position" INTEGER, path VARCHAR, section VARCHAR, role VARCHAR, type VARCHAR, name VARCHAR,
        size INTEGER, digest UBIGINT
    )[],
    blocks_read INTEGER,
    marked STRUCT(block INTEGER, ttl VARCHAR)[],
    fill STRUCT(part VARCHAR, name VARCHAR, read_tokens BIGINT, fresh_tokens BIGINT)[],
    tools_called VARCHAR[]
);

CREATE TABLE imported_files (signature VARCHAR NOT NULL);

CREATE VIEW breakpoints AS
SELECT request_id, started_at, marker.path AS path, marker.ttl AS ttl
FROM (SELECT id AS request_id, started_at, unnest(markers) AS marker FROM requests);

CREATE VIEW misses AS
SELECT * FROM requests WHERE miss_cause IS NOT NULL;
