-- A Status, and since when it holds.
ALTER TABLE log_head ADD COLUMN status TEXT NOT NULL DEFAULT '';
ALTER TABLE log_head ADD COLUMN status_at BIGINT NOT NULL DEFAULT 0;

-- One row: the gateway's keys, under a root key that is not in the database.
CREATE TABLE keyring (
    id     INTEGER PRIMARY KEY,
    sealed BLOB NOT NULL
);

-- The rest is used only where gateways share the database.

-- A row's lock orders the writes of its kind, and its number grows with each.
CREATE TABLE revisions (
    name   TEXT PRIMARY KEY,
    number BIGINT NOT NULL
);
INSERT INTO revisions VALUES ('state', 0), ('collateral', 0);

-- The revision at which each thing last changed. Only a Note has a value.
CREATE TABLE changes (
    kind     TEXT NOT NULL,
    name     TEXT NOT NULL,
    revision BIGINT NOT NULL,
    value    TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX changes_revision ON changes (revision);

ALTER TABLE collateral ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
CREATE INDEX collateral_revision ON collateral (revision);

-- Who may call a vendor. Each ends on the database's clock.
CREATE TABLE reservations (
    name    TEXT PRIMARY KEY,
    ends_at BIGINT NOT NULL
);
