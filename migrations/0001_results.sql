-- docs/database.md describes every column. Once released, this file must not change.
PRAGMA application_id = 0x41756474;
PRAGMA user_version = 1;

-- What is known about each question ever asked here, under a hash of all that determines it.
CREATE TABLE results (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    key BLOB NOT NULL UNIQUE,
    error TEXT,
    finished INTEGER NOT NULL,

    tried_seconds REAL NOT NULL,
    tried_tolerance REAL NOT NULL,
    tried_memory INTEGER NOT NULL,
    tried_stop TEXT NOT NULL,
    tried_max_discrepancy REAL,
    tried_same_class INTEGER NOT NULL,

    witnessed REAL,
    proved REAL,
    gap REAL,
    same_class INTEGER,
    original_class INTEGER,
    variant_class INTEGER,
    stopped TEXT,
    obstacle TEXT,
    sets INTEGER,
    seconds REAL,
    ranges TEXT,
    details BLOB,

    -- SQLite turns NaN into NULL, so this also keeps NaN out.
    CHECK (CASE WHEN details IS NULL THEN error IS NOT NULL
                ELSE witnessed IS NOT NULL AND proved IS NOT NULL AND gap IS NOT NULL AND seconds IS NOT NULL END)
) STRICT;

CREATE TABLE checkpoints (
    key BLOB PRIMARY KEY,
    open_sets BLOB NOT NULL
) STRICT;

-- The other tables list the campaign as it was last run.
CREATE TABLE campaign (
    id INTEGER PRIMARY KEY CHECK (id = 0),
    fingerprint BLOB NOT NULL,
    digest BLOB NOT NULL,
    original_file TEXT NOT NULL,
    auditor_version TEXT NOT NULL
) STRICT;

CREATE TABLE variants (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    engine TEXT,
    file TEXT NOT NULL,
    max_discrepancy REAL,
    same_class INTEGER NOT NULL,
    outputs TEXT NOT NULL,
    share REAL,
    label TEXT NOT NULL
) STRICT;

CREATE TABLE regions (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL
) STRICT;

CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    number INTEGER NOT NULL,
    label INTEGER
) STRICT;

CREATE TABLE job_keys (
    id INTEGER PRIMARY KEY,
    image INTEGER NOT NULL,
    region INTEGER NOT NULL,
    variant INTEGER NOT NULL,
    key BLOB NOT NULL
) STRICT;

CREATE TABLE classes (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL
) STRICT;

CREATE VIEW jobs AS
SELECT j.id AS job, v.name AS variant, v.engine, i.number AS image, g.name AS region,
       CASE
           WHEN r.key IS NULL THEN 'pending'
           WHEN r.error IS NOT NULL THEN 'error'
           WHEN r.witnessed > v.max_discrepancy OR (v.same_class AND r.same_class = 0) THEN 'fail'
           WHEN r.proved < 9e999 AND r.proved <= coalesce(v.max_discrepancy, 9e999)
                AND (NOT v.same_class OR r.same_class = 1) THEN 'pass'
           ELSE 'undecided'
       END AS verdict,
       r.witnessed, r.proved, v.max_discrepancy, r.gap, r.same_class,
       i.label, c.name AS label_name, r.original_class, r.variant_class,
       r.stopped, r.obstacle, r.finished, r.sets, r.seconds, r.error
FROM job_keys j
JOIN variants v ON v.id = j.variant
JOIN images i ON i.id = j.image
JOIN regions g ON g.id = j.region
LEFT JOIN classes c ON c.id = i.label
LEFT JOIN results r ON r.key = j.key;

CREATE VIEW class_ranges AS
SELECT j.id AS job, v.name AS variant, v.engine, i.number AS image, g.name AS region,
       e.key AS class, c.name AS class_name,
       coalesce(json_extract(e.value, '$[0]'), -9e999) AS proved_low,
       json_extract(e.value, '$[1]') AS witnessed_low,
       json_extract(e.value, '$[2]') AS witnessed_high,
       coalesce(json_extract(e.value, '$[3]'), 9e999) AS proved_high
FROM job_keys j
JOIN variants v ON v.id = j.variant
JOIN images i ON i.id = j.image
JOIN regions g ON g.id = j.region
JOIN results r ON r.key = j.key
JOIN json_each(r.ranges) e
LEFT JOIN classes c ON c.id = e.key;

CREATE VIEW variant_summary AS
SELECT variant, engine, count(*) AS jobs,
       sum(verdict = 'pass') AS pass, sum(verdict = 'fail') AS fail, sum(verdict = 'undecided') AS undecided,
       sum(verdict = 'error') AS error, sum(verdict = 'pending') AS pending,
       max(witnessed) AS worst_witnessed, max(proved) AS worst_proved, total(seconds) AS seconds
FROM jobs
GROUP BY variant, engine;

CREATE VIEW failures AS
SELECT * FROM jobs WHERE verdict = 'fail' ORDER BY witnessed DESC;

CREATE VIEW open_jobs AS
SELECT * FROM jobs WHERE verdict IN ('undecided', 'error', 'pending');
