ALTER TABLE requests ADD COLUMN fresh_rate DOUBLE;

ALTER TABLE prompts ADD COLUMN segment_id VARCHAR;
ALTER TABLE prompts ADD COLUMN carried_tokens BIGINT;
ALTER TABLE prompts ADD COLUMN reply STRUCT(
    part VARCHAR, tool VARCHAR, call_id VARCHAR, file VARCHAR, skill VARCHAR, size BIGINT
)[];

CREATE TABLE pieces (
    segment_id VARCHAR NOT NULL,
    request_id VARCHAR,
    start BIGINT,
    tokens BIGINT,
    part VARCHAR,
    tool VARCHAR,
    call_id VARCHAR,
    file VARCHAR,
    skill VARCHAR,
    user_prompt_id VARCHAR,
    size BIGINT,
    cuttable FLOAT,
    noise FLOAT
);

CREATE OR REPLACE VIEW misses AS
SELECT * FROM requests WHERE miss_cause IS NOT NULL;
