-- reason came with the hold's answer.
ALTER TABLE holds ADD COLUMN reason BYTEA;

-- answers counts the tenant's holds that were answered or withdrawn. A process polls it while calls wait for answers.
ALTER TABLE chains ADD COLUMN answers BIGINT NOT NULL DEFAULT 0;
