ALTER TABLE requests ADD COLUMN sibling_id VARCHAR;
ALTER TABLE requests ADD COLUMN new_tokens BIGINT;
ALTER TABLE requests ADD COLUMN fix_write_tokens BIGINT;
ALTER TABLE requests ADD COLUMN predicted_prompt_tokens BIGINT;
ALTER TABLE requests ADD COLUMN predicted_read_tokens BIGINT;
ALTER TABLE requests ADD COLUMN predicted_miss_cause VARCHAR;
ALTER TABLE requests ADD COLUMN predicted_miss_detail VARCHAR;

CREATE OR REPLACE VIEW misses AS
SELECT * FROM requests WHERE miss_cause IS NOT NULL;
