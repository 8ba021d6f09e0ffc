ALTER TABLE requests ADD COLUMN fallback_reason VARCHAR;
ALTER TABLE requests ADD COLUMN route_ms DOUBLE;
ALTER TABLE requests ADD COLUMN avoided_usd DOUBLE;

CREATE OR REPLACE VIEW misses AS
SELECT * FROM requests WHERE miss_cause IS NOT NULL;
