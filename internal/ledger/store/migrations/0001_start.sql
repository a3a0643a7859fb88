-- Written in PostgreSQL's types, which are renamed for SQLite. Times are Unix microseconds.

-- One hash chain for each tenant, to which the rows of the other tables belong. The columns up to
-- signature are its signed checkpoint. state is the size of those rows that are not records, and
-- vacant is 1 if the next namespace of this name is to take the chain over.
CREATE TABLE chains (
    id        BIGINT PRIMARY KEY,
    namespace TEXT NOT NULL,
    uid       TEXT NOT NULL,
    base      BIGINT NOT NULL DEFAULT 0,
    base_hash BYTEA,
    seq       BIGINT NOT NULL DEFAULT 0,
    hash      BYTEA,
    bytes     BIGINT NOT NULL DEFAULT 0,
    broken    BIGINT NOT NULL DEFAULT 0,
    signature BYTEA,
    state     BIGINT NOT NULL DEFAULT 0,
    vacant    BIGINT NOT NULL DEFAULT 0,
    UNIQUE (namespace, uid)
);

-- id is the chain's id times 2^40 plus the record's number in the chain. kind is 0 for a decision
-- and 1 for a result. body is the record; the other columns serve queries, and are hashed with it.
CREATE TABLE records (
    id       BIGINT PRIMARY KEY,
    chain    BIGINT NOT NULL,
    kind     BIGINT NOT NULL,
    at       BIGINT NOT NULL,
    stored   BIGINT NOT NULL,
    call_id  TEXT NOT NULL,
    agent    TEXT NOT NULL,
    end_user TEXT NOT NULL,
    session  TEXT NOT NULL,
    server   TEXT NOT NULL,
    tool     TEXT NOT NULL,
    decision TEXT NOT NULL,
    hash     BYTEA NOT NULL,
    body     BYTEA NOT NULL
);
CREATE UNIQUE INDEX records_call ON records (call_id, agent, kind, chain);
CREATE INDEX records_time ON records (chain, at, decision) WHERE kind = 0;
CREATE INDEX records_agent ON records (chain, agent, at) WHERE kind = 0;
CREATE INDEX records_session ON records (chain, session, at) WHERE kind = 0;
CREATE INDEX records_user ON records (chain, end_user, at) WHERE end_user <> '';

-- How far each sidecar's spool has arrived. lost is when a part of it was last found missing.
CREATE TABLE spools (
    chain    BIGINT NOT NULL,
    agent    TEXT NOT NULL,
    id       TEXT NOT NULL,
    pod      TEXT NOT NULL,
    received BIGINT NOT NULL,
    written  BIGINT NOT NULL,
    lost     BIGINT NOT NULL,
    seen     BIGINT NOT NULL,
    closed   BIGINT NOT NULL,
    PRIMARY KEY (chain, agent, id)
);

-- spent is the sum of the counter's uses, and never 0. A counter of a session has no uses, and lapses whole.
CREATE TABLE counters (
    chain   BIGINT NOT NULL,
    id      TEXT NOT NULL,
    spent   BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (chain, id)
);
CREATE INDEX counters_expiry ON counters (chain, expires);

CREATE TABLE uses (
    chain   BIGINT NOT NULL,
    counter TEXT NOT NULL,
    lapses  BIGINT NOT NULL,
    calls   BIGINT NOT NULL,
    PRIMARY KEY (chain, counter, lapses)
);

-- Calls that a sidecar may let run without asking, and has not yet accounted for.
CREATE TABLE leases (
    chain   BIGINT NOT NULL,
    id      TEXT NOT NULL,
    agent   TEXT NOT NULL,
    spool   TEXT NOT NULL,
    run     TEXT NOT NULL,
    counter TEXT NOT NULL,
    span    BIGINT NOT NULL,
    calls   BIGINT NOT NULL,
    granted BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (chain, id)
);
CREATE INDEX leases_counter ON leases (chain, counter);
CREATE INDEX leases_spool ON leases (chain, spool);

CREATE TABLE labels (
    chain   BIGINT NOT NULL,
    id      TEXT NOT NULL,
    names   BYTEA NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (chain, id)
);
CREATE INDEX labels_expiry ON labels (chain, expires);

-- published is the state that the hold's ToolApproval shows, and object that ToolApproval's UID.
CREATE TABLE holds (
    chain      BIGINT NOT NULL,
    id         TEXT PRIMARY KEY,
    namespace  TEXT NOT NULL,
    agent      TEXT NOT NULL,
    kind       TEXT NOT NULL,
    call_key   TEXT NOT NULL,
    user_key   TEXT NOT NULL,
    state      TEXT NOT NULL,
    expires    BIGINT NOT NULL,
    published  TEXT NOT NULL DEFAULT '',
    announced  BIGINT NOT NULL DEFAULT 0,
    object     TEXT NOT NULL,
    decided_by BYTEA,
    body       BYTEA NOT NULL
);
CREATE INDEX holds_call ON holds (chain, agent, call_key);
CREATE INDEX holds_agent ON holds (chain, agent, kind, state);
CREATE INDEX holds_unpublished ON holds (expires) WHERE kind = 'Approver' AND published <> state;
CREATE INDEX holds_unannounced ON holds (chain, expires) WHERE kind = 'Approver' AND state = 'Pending' AND announced = 0;

-- How far each export has got in each chain.
CREATE TABLE exports (
    name  TEXT NOT NULL,
    chain BIGINT NOT NULL,
    seq   BIGINT NOT NULL,
    PRIMARY KEY (name, chain)
);

-- Which replica does a job that only one should do.
CREATE TABLE claims (
    job     TEXT PRIMARY KEY,
    holder  TEXT NOT NULL,
    expires BIGINT NOT NULL
);
