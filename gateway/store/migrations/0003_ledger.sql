-- "place" is an index in the log. Nothing here is ever changed, except as noted.

-- One row, replaced by each transaction that appends. Its lock orders them.
CREATE TABLE log_head (
    checkpoint TEXT NOT NULL
);

CREATE TABLE leaves (
    place  INTEGER PRIMARY KEY,
    leaf   BLOB NOT NULL,
    -- The leaf's hash, then the root of each subtree that it completes.
    hashes BLOB NOT NULL
);

-- What changed and why, written with the change itself.
CREATE TABLE events (
    place        INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    node         TEXT NOT NULL,
    admitted_key TEXT NOT NULL,
    model        TEXT NOT NULL,
    record       TEXT NOT NULL
);
CREATE INDEX events_node ON events (node, place);
CREATE INDEX events_key ON events (admitted_key, place);
CREATE INDEX events_model ON events (model, place);

-- Policies, evidence, collateral, anchors and entitlements, by their SHA-256.
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    data   BLOB NOT NULL
);

-- The keys of batches. An id is the place of the key's first batch.
CREATE TABLE signers (
    id         INTEGER PRIMARY KEY,
    thumbprint TEXT NOT NULL UNIQUE,
    point      BLOB NOT NULL,
    node       TEXT NOT NULL
);

CREATE TABLE batches (
    place     INTEGER PRIMARY KEY,
    signer    BIGINT NOT NULL,
    run       BIGINT NOT NULL,
    number    BIGINT NOT NULL,
    header    BLOB NOT NULL,
    signature BLOB NOT NULL,
    -- When the first and the last of its records ended.
    earliest  BIGINT NOT NULL,
    latest    BIGINT NOT NULL,
    UNIQUE (signer, run, number)
);

-- A batch's records, compressed. A row is deleted once it is in an archive.
CREATE TABLE bodies (
    place INTEGER PRIMARY KEY,
    data  BLOB NOT NULL
);

-- The files that hold the bodies from one place to another.
CREATE TABLE archives (
    last_place  INTEGER PRIMARY KEY,
    first_place BIGINT NOT NULL
);

-- The batches that may hold a record with some id, chain, node or model.
CREATE TABLE lookups (
    term  BLOB NOT NULL,
    place BIGINT NOT NULL,
    PRIMARY KEY (term, place)
) WITHOUT ROWID;

-- Where the records that ended in each hour since 1970 lie. last_place grows.
CREATE TABLE hours (
    hour        INTEGER PRIMARY KEY,
    first_place BIGINT NOT NULL,
    last_place  BIGINT NOT NULL
);

-- Each record is a ledger.Stretch, replaced as it grows, so that gaps are found
-- without reading every batch.
CREATE TABLE stretches (
    signer      BIGINT NOT NULL,
    run         BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    record      TEXT NOT NULL,
    PRIMARY KEY (signer, run, last_number)
) WITHOUT ROWID;

-- The last checkpoint that each witness cosigned, replaced by the next.
CREATE TABLE cosigned (
    witness    TEXT PRIMARY KEY,
    size       BIGINT NOT NULL,
    checkpoint TEXT NOT NULL
);
