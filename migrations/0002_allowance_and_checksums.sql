-- docs/database.md describes every column. Once released, this file must not change.
PRAGMA user_version = 2;

-- The rows of format 1 stay as they are. They have no allowance, and may be of a misread model.
ALTER TABLE results ADD COLUMN outdated INTEGER NOT NULL DEFAULT 1;
ALTER TABLE results ADD COLUMN checksum INTEGER;
ALTER TABLE results ADD COLUMN allowance REAL;
ALTER TABLE results ADD COLUMN witness_error REAL;
-- These two are rounded toward no verdict, which SQL's own arithmetic is not.
ALTER TABLE results ADD COLUMN proved_with_allowance REAL;
ALTER TABLE results ADD COLUMN witnessed_less_error REAL;
ALTER TABLE results ADD COLUMN on_image REAL;
-- These four are judged by the requirement in the `tried_` columns.
ALTER TABLE results ADD COLUMN holds_low REAL;
ALTER TABLE results ADD COLUMN holds_high REAL;
ALTER TABLE results ADD COLUMN sampled_draws INTEGER;
ALTER TABLE results ADD COLUMN sampled_broken INTEGER;
ALTER TABLE results ADD COLUMN extras BLOB;

ALTER TABLE checkpoints ADD COLUMN checksum INTEGER;

ALTER TABLE variants ADD COLUMN margin REAL NOT NULL DEFAULT 0;

DROP VIEW open_jobs;
DROP VIEW failures;
DROP VIEW variant_summary;
DROP VIEW class_ranges;
DROP VIEW jobs;

-- The verdict is that of `Evidence::verdict`. A range that holds goes on holding under a looser
-- requirement, while a count of broken samples fits only the requirement that it was taken under.
CREATE VIEW jobs AS
SELECT j.id AS job, v.name AS variant, v.engine, i.number AS image, g.name AS region,
       CASE
           WHEN r.key IS NULL THEN 'pending'
           WHEN r.error IS NOT NULL THEN 'error'
           WHEN r.outdated THEN 'undecided'
           WHEN r.witnessed_less_error > v.max_discrepancy OR (v.same_class AND r.same_class = 0) THEN 'fail'
           WHEN v.same_class AND r.same_class IS NULL THEN 'undecided'
           WHEN r.proved_with_allowance <= v.max_discrepancy THEN 'pass'
           WHEN v.max_discrepancy IS NULL AND r.proved_with_allowance < 9e999
                AND (v.same_class OR r.stopped = 'tolerance') THEN 'pass'
           ELSE 'undecided'
       END AS verdict,
       r.witnessed, r.proved, v.max_discrepancy, r.gap, r.same_class,
       i.label, c.name AS label_name, r.original_class, r.variant_class,
       r.stopped, r.obstacle, r.finished, r.sets, r.seconds, r.error,
       r.allowance, r.witness_error, r.on_image, v.margin,
       looser.holds_low, looser.holds_high, same.sampled_draws, same.sampled_broken, r.outdated
FROM job_keys j
JOIN variants v ON v.id = j.variant
JOIN images i ON i.id = j.image
JOIN regions g ON g.id = j.region
LEFT JOIN classes c ON c.id = i.label
LEFT JOIN results r ON r.key = j.key
LEFT JOIN results looser ON looser.revision = r.revision AND v.same_class <= r.tried_same_class
     AND (v.max_discrepancy IS NULL OR v.max_discrepancy >= r.tried_max_discrepancy)
LEFT JOIN results same ON same.revision = r.revision AND v.same_class = r.tried_same_class
     AND v.max_discrepancy IS r.tried_max_discrepancy;

CREATE VIEW class_ranges AS
SELECT j.id AS job, v.name AS variant, v.engine, i.number AS image, g.name AS region,
       e.key AS class, c.name AS class_name,
       coalesce(json_extract(e.value, '$[0]'), -9e999) AS proved_low,
       json_extract(e.value, '$[1]') AS witnessed_low,
       json_extract(e.value, '$[2]') AS witnessed_high,
       coalesce(json_extract(e.value, '$[3]'), 9e999) AS proved_high,
       r.allowance, r.outdated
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
       max(witnessed) AS worst_witnessed, max(proved) AS worst_proved, total(seconds) AS seconds,
       max(allowance) AS worst_allowance, max(on_image) AS worst_on_image, sum(outdated IS 1) AS outdated
FROM jobs
GROUP BY variant, engine;

CREATE VIEW failures AS
SELECT * FROM jobs WHERE verdict = 'fail' ORDER BY witnessed DESC;

CREATE VIEW open_jobs AS
SELECT * FROM jobs WHERE verdict IN ('undecided', 'error', 'pending');
