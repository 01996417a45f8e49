-- Times are nanoseconds since 1970. Each "record" is the JSON of the Go type of
-- the same name.

CREATE TABLE nodes (
    name        TEXT PRIMARY KEY,
    -- Apart from the record, since an unchanged attestation writes only this.
    evidence_at BIGINT NOT NULL,
    record      TEXT NOT NULL
);

CREATE TABLE secrets (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- Every policy ever applied. The last is in force.
CREATE TABLE policies (
    sequence INTEGER PRIMARY KEY,
    source   TEXT NOT NULL
);

CREATE TABLE spent_challenges (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
CREATE INDEX spent_challenges_expiry ON spent_challenges (expires_at);

CREATE TABLE collateral (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
