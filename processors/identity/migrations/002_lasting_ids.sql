-- +goose Up

-- `holding` is the Scanner's holdState. `rewrite_since` is set while a transaction
-- that replaced many orders is on its way to analytics: see rewrite.go.
ALTER TABLE identity_scanner
    ADD holding jsonb NOT NULL DEFAULT '{}',
    ADD rewrite_since timestamptz;

-- The columns of `doc` that hold JSON's null, and not SQL's.
ALTER TABLE identity_orders ADD json_null text[];

-- Orders that a source transaction, or a resync, has changed but is not yet done with. No stage reads them.
-- `change` is the XOR of the hashes of the rows that were removed and added, so changes that undo each other give 0.
CREATE TABLE identity_held (
    since      timestamptz NOT NULL DEFAULT now(),
    change     bigint NOT NULL,
    for_resync boolean NOT NULL,
    order_id   text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX ON identity_held (order_id);

-- Why Stage2 is to evaluate a profile, and when the member in question left it: see workItem.
ALTER TABLE identity_owed
    ADD reason smallint NOT NULL DEFAULT 0,
    ADD left_at timestamptz;
CREATE INDEX ON identity_owed (since) WHERE stage = 1 AND NOT parked;

-- A profile that has lost its last member keeps its row, with an empty summary, while it has absent members.
-- `evaluated_at` is when Stage2 last judged new data of the profile. The other columns are set in a
-- profile that was split off because members had left: see reunion.go.
ALTER TABLE identity_profiles
    ADD evaluated_at timestamptz NOT NULL DEFAULT 'epoch',
    ADD parted_from bigint,
    ADD parted_at timestamptz,
    ADD parted_by bigint[];
CREATE INDEX ON identity_profiles (parted_from) WHERE parted_from IS NOT NULL;

-- `secret` keys the hashes of absent members. `withdrawals` counts the customers who went in each minute of the last hour.
ALTER TABLE identity_totals
    ADD secret bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()),
    ADD withdrawals jsonb NOT NULL DEFAULT '{}';

-- Members who have left their profiles, as keyed hashes: see absent.go. While the source has the person
-- on an order that is not sold, `order_id` names it. Otherwise `deleted_at` says since when it has not.
CREATE SEQUENCE identity_absent_ids;
CREATE TABLE identity_absent (
    id         bigint NOT NULL,
    profile    bigint NOT NULL,
    lookup     bigint NOT NULL,
    data       bigint NOT NULL,
    left_at    timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz,
    order_id   text COLLATE "C",
    details    bytea NOT NULL,
    PRIMARY KEY (profile, id)
);
CREATE INDEX ON identity_absent (lookup);
CREATE INDEX ON identity_absent (order_id) WHERE order_id IS NOT NULL;
CREATE INDEX ON identity_absent (deleted_at) WHERE deleted_at IS NOT NULL;

-- A review is suspended while its two sides are not in one profile, but may be again.
ALTER TABLE identity_reviews ADD suspended boolean NOT NULL DEFAULT false;

-- Store 1 recognised the rejected persons of unsold orders by a fingerprint. Each becomes
-- an absent member, of a profile without an id, and is looked up by the hash of all its data.
ALTER TABLE identity_rejections DROP CONSTRAINT identity_rejections_pkey;
WITH persons AS MATERIALIZED (
    SELECT nextval('identity_absent_ids') AS id, nextval('identity_profile_numbers') AS profile, person_id, order_id,
           ('x' || encode(substr(sha256((SELECT secret FROM identity_totals) || 'd'::bytea || int8send(fingerprint)), 1, 8), 'hex'))::bit(64)::bigint AS data
    FROM (SELECT DISTINCT person_id, order_id, fingerprint FROM identity_rejections WHERE fingerprint IS NOT NULL) r
), profiles AS (
    INSERT INTO identity_profiles (profile) SELECT profile FROM persons
), absent AS (
    INSERT INTO identity_absent (id, profile, lookup, data, order_id, details) SELECT id, profile, data, data, order_id, '' FROM persons
)
INSERT INTO identity_rejections (person_id, review, side_a)
SELECT E'\x1f' || p.id, r.review, r.side_a FROM persons p JOIN identity_rejections r USING (person_id);

-- A rejection now names a member's order too, since the source may give the same row id to somebody else.
-- With an empty `order_id` it applies to whichever member has the person id.
ALTER TABLE identity_rejections DROP fingerprint, DROP order_id;
ALTER TABLE identity_rejections ADD order_id text COLLATE "C" NOT NULL DEFAULT '';
UPDATE identity_rejections r SET order_id = m.order_id FROM identity_members m WHERE m.person_id = r.person_id;
ALTER TABLE identity_rejections ADD PRIMARY KEY (person_id, order_id, review);

-- What `customer import` stored: see old_ids.go. Ids up to `highest_old_id` are the old system's.
ALTER TABLE identity_totals
    ADD highest_old_id bigint NOT NULL DEFAULT 0,
    ADD last_id_before_import bigint NOT NULL DEFAULT 0,
    ADD import_digest bytea;

CREATE TABLE identity_claims (
    old_id     bigint NOT NULL,
    profile    bigint NOT NULL DEFAULT 0,
    arrived_at timestamptz,
    rank       integer PRIMARY KEY,
    retry      boolean NOT NULL DEFAULT false,
    order_id   text COLLATE "C" NOT NULL,
    person_id  text COLLATE "C" NOT NULL
);
CREATE INDEX ON identity_claims (person_id);
CREATE INDEX ON identity_claims (old_id);
CREATE INDEX ON identity_claims (profile) WHERE profile <> 0;

-- The two persons of each imported verdict of "same", until they are in one profile: see awaited.go.
CREATE TABLE identity_awaited (
    review    bigint NOT NULL,
    order_id  text COLLATE "C" NOT NULL,
    person_id text COLLATE "C" NOT NULL
);
CREATE INDEX ON identity_awaited (review);
CREATE INDEX ON identity_awaited (person_id);
