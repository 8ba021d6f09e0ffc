ALTER TABLE requests ADD COLUMN thinking_is_bound BOOLEAN;
