-- started is when the current process of a spool's sidecar began, by its own clock, or 0 if that is
-- unknown. That process cannot report the result of a call from before it began.
ALTER TABLE spools ADD COLUMN started BIGINT NOT NULL DEFAULT 0;
