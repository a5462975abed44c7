-- +goose Up

-- The Scanner's copy of the source, unsold orders included: one may be sold later.
-- `seen` is the number of the table's snapshot during or after which the row was last written.
CREATE TABLE identity_scanner (
    cursor           jsonb NOT NULL DEFAULT '{}',
    mapping          text NOT NULL DEFAULT '',
    layout           text NOT NULL DEFAULT '', -- the part of the mapping that shapes the copy itself
    orders_snapshot  bigint NOT NULL DEFAULT 0,
    persons_snapshot bigint NOT NULL DEFAULT 0,
    reading_persons  boolean NOT NULL DEFAULT false
);
INSERT INTO identity_scanner DEFAULT VALUES;

CREATE TABLE identity_orders (
    seen bigint NOT NULL,
    id   text COLLATE "C" PRIMARY KEY,
    doc  text NOT NULL
);

CREATE TABLE identity_persons (
    seen     bigint NOT NULL,
    removed  timestamptz, -- with on_delete: keep, when the source deleted the row
    id       text COLLATE "C" PRIMARY KEY,
    order_id text COLLATE "C" NOT NULL,
    doc      text NOT NULL
);
CREATE INDEX ON identity_persons (order_id);

-- Work that a stage has yet to do. Rows are only added and deleted, so adding one never waits.
CREATE TABLE identity_owed (
    id        bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000),
    since     timestamptz NOT NULL DEFAULT now(),
    committed timestamptz,
    stage     smallint NOT NULL,
    parked    boolean NOT NULL DEFAULT false,
    key       text COLLATE "C" NOT NULL,
    cause     text NOT NULL DEFAULT ''
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX ON identity_owed (key, stage); -- before version 17, PostgreSQL may look up a list of keys only in the first column

-- A profile's number never leaves the store. A merge gives the largest profile a new customer id
-- and moves the others into it, so its cost does not grow with the history of a regular traveller.
-- Until Stage2 has looked at a profile, its customer is 0 and nothing is derived from it.
CREATE SEQUENCE identity_profile_numbers;
CREATE TABLE identity_profiles (
    profile  bigint PRIMARY KEY,
    version  bigint NOT NULL DEFAULT 0,
    customer bigint NOT NULL DEFAULT 0,
    shelf    smallint NOT NULL DEFAULT 0, -- 0: no member is shelved; 1: the others stand for those that are; 2: they may not
    summary  text NOT NULL DEFAULT '',
    search   text NOT NULL DEFAULT '',
    keys     bytea,
    terms    bytea
) WITH (fillfactor = 85);

-- Every customer id that a profile has or has had. When a profile is split, a retired id goes
-- with its anchor: a person of the customer to whom the id was given.
CREATE SEQUENCE IF NOT EXISTS identity_customer_ids; -- an operator may have set it past a lost store's ids
CREATE TABLE identity_ids (
    customer bigint PRIMARY KEY,
    profile  bigint NOT NULL,
    anchor   text COLLATE "C" NOT NULL
);
CREATE INDEX ON identity_ids (profile);

-- The complete persons of sold orders, normalised.
CREATE TABLE identity_members (
    profile     bigint NOT NULL,
    fingerprint bigint NOT NULL,
    ordered_at  timestamptz NOT NULL,
    order_id    text COLLATE "C" NOT NULL,
    person_id   text COLLATE "C" NOT NULL,
    role        text NOT NULL,
    person      text NOT NULL,
    fellows     bytea NOT NULL,
    shelved     boolean NOT NULL DEFAULT false -- in a large profile, a member that Stage2 need not read
);
CREATE INDEX ON identity_members (order_id);
CREATE INDEX ON identity_members (profile, shelved);
CREATE INDEX ON identity_members (fingerprint);

-- Where to find candidates, and how common each value is.
CREATE TABLE identity_keys (
    key     bigint NOT NULL,
    profile bigint NOT NULL
);
CREATE INDEX ON identity_keys (key);

CREATE TABLE identity_terms (
    term      bigint PRIMARY KEY,
    customers integer NOT NULL
) WITH (fillfactor = 80);

-- `store` tells this store's customer ids from another's. `rounds` counts Stage2's transactions.
CREATE TABLE identity_totals (
    store     uuid NOT NULL DEFAULT gen_random_uuid(),
    rounds    bigint NOT NULL DEFAULT 0,
    customers bigint NOT NULL DEFAULT 0
);
INSERT INTO identity_totals DEFAULT VALUES;

-- Decisions, reviews and rejections hold person ids and reasons, never personal values.
CREATE TABLE identity_decisions (
    id      bigint GENERATED ALWAYS AS IDENTITY,
    profile bigint NOT NULL,
    made    timestamptz NOT NULL DEFAULT now(),
    kind    text NOT NULL,
    link    text NOT NULL
);
CREATE INDEX ON identity_decisions (profile);

CREATE TABLE identity_reviews (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    profile   bigint NOT NULL,
    made      timestamptz NOT NULL DEFAULT now(),
    confirmed boolean NOT NULL DEFAULT false,
    link      jsonb NOT NULL
);
CREATE INDEX ON identity_reviews (profile);

-- The persons on the two sides of each rejected review. Rows outlive their persons: a cancelled
-- order may be sold again, and a truncated table loaded again. While the source has the person on
-- an order that is not sold, the row names that order and has the fingerprint of their data.
CREATE TABLE identity_rejections (
    person_id   text COLLATE "C" NOT NULL,
    review      bigint NOT NULL,
    side_a      boolean NOT NULL,
    order_id    text COLLATE "C",
    fingerprint bigint,
    PRIMARY KEY (person_id, review)
);
CREATE INDEX ON identity_rejections (order_id);
CREATE INDEX ON identity_rejections (fingerprint);
