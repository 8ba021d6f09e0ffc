ALTER TABLE requests ADD COLUMN user_prompt_id VARCHAR;
ALTER TABLE requests ADD COLUMN agent_id VARCHAR;
ALTER TABLE requests ADD COLUMN parent_request_id VARCHAR;
ALTER TABLE requests ADD COLUMN started_agents VARCHAR[];
ALTER TABLE requests ADD COLUMN host VARCHAR;
ALTER TABLE requests ADD COLUMN requested_model VARCHAR;
ALTER TABLE requests ADD COLUMN renewed_entry BOOLEAN;

ALTER TABLE prompts ALTER blocks TYPE STRUCT(
    "position" INTEGER, path VARCHAR, section VARCHAR, role VARCHAR, type VARCHAR, name VARCHAR,
    size INTEGER, digest UBIGINT, call_id VARCHAR
)[];

CREATE OR REPLACE VIEW misses AS
SELECT * FROM requests WHERE miss_cause IS NOT NULL;
