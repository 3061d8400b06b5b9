//! `run --shard` and `merge`.

use std::fs;

use crate::{
    audit::{Audit, Running, is_as_tight, sql},
    support::{Finished, assert_contains},
};

fn merge(audit: &Audit, databases: &[&str], output: &str) -> Finished {
    audit.scratch.run([&["merge", "--output", output], databases].concat())
}

#[test]
fn shards_merge_to_the_results_of_one_run() {
    let audit = Audit::swept(2);
    audit.run("whole", &[]).expect_status(0);
    audit.run("out", &["--shard", "0/3"]).expect_status(0);
    audit.run("out", &["--shard", "1/3"]).expect_status(0);
    let stdout = merge(&audit, &["out"], "out").expect_status(0).stdout;
    assert_contains(&stdout, "Results added: 24, improved: 0.\nNo result yet for 8 jobs");

    let task_2_of = |[first, last, count]: [&str; 3]| {
        let array = [("ID", "2"), ("MIN", first), ("MAX", last), ("COUNT", count)];
        Finished::of(
            audit.command("out", &[]).envs(array.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value))),
        )
    };
    assert_contains(&task_2_of(["2", "2", "1"]).expect_status(2).stderr, "--shard I/N");
    task_2_of(["0", "2", "3"]).expect_status(0);
    let query = "SELECT image, count(*) FROM jobs WHERE verdict != 'pending' GROUP BY image";
    assert_eq!(sql::<(i64, i64)>(&audit.scratch.path("out/shard-2-of-3.sqlite"), query), [(2, 4), (5, 4)]);

    assert_contains(&merge(&audit, &["out"], "out").expect_status(0).stdout, "Results added: 8, improved: 0.");
    assert_eq!(audit.results("out"), audit.results("whole"));
    assert_eq!(audit.jobs_run(0), 0);
}

#[test]
fn merging_keeps_the_tighter_ranges_in_either_order_and_then_changes_nothing() {
    let audit = Audit::small();
    audit.edit("channels = [0]\nradius = 0.05", "at = [16, 16]\nradius = 0.1");
    audit.edit("100.0", "100.0\n[search]\ntolerance = 0.5");
    audit.run("loose", &[]).expect_status(0);
    audit.edit("tolerance = 0.5", "tolerance = 1e-4");
    audit.run("tight", &[]).expect_status(0);
    assert_ne!(audit.results("loose"), audit.results("tight"));
    let shard = fs::read(audit.scratch.path("tight/audit.sqlite")).unwrap();

    for (order, output) in [(["loose", "tight"], "out"), (["tight", "loose"], "other")] {
        merge(&audit, &order, output).expect_status(0);
        let merged = audit.jobs(output);
        for source in order {
            assert!(merged.iter().zip(&audit.jobs(source)).all(|(merged, job)| is_as_tight(merged, job)));
        }
        assert_contains(&merge(&audit, &order, output).expect_status(0).stdout, "added: 0, improved: 0.");
        assert_eq!(audit.jobs(output), merged);
    }
    assert_eq!(audit.jobs_run(0), 0);
    assert!(fs::read(audit.scratch.path("tight/audit.sqlite")).unwrap() == shard);
}

#[test]
fn a_shard_of_another_campaign_is_refused() {
    let audit = Audit::small();
    audit.run("first", &["--shard", "0/2"]).expect_status(0);
    audit.edit("radius = 0.05", "radius = 0.04");
    audit.run("second", &["--shard", "1/2"]).expect_status(0);
    assert_contains(&merge(&audit, &["first", "second"], "out").expect_status(2).stderr, "another campaign");
    assert!(!audit.scratch.path("out").exists());

    merge(&audit, &["first"], "out").expect_status(0);
    assert_contains(&merge(&audit, &["second"], "out").expect_status(2).stderr, "another campaign");
    merge(&audit, &["second", "--replace"], "out").expect_status(0);
    assert_eq!(audit.count("out", "SELECT count(*) FROM results"), 4);
    assert_eq!(audit.count("out", "SELECT count(*) FROM jobs WHERE verdict = 'pending' AND image = 0"), 2);
}

#[test]
fn what_is_not_a_shard_is_named() {
    let audit = Audit::small();
    audit.scratch.write("empty.sqlite", "");
    let causes = [("gone.sqlite", "No such file"), ("empty.sqlite", "no results"), ("qat.pth", "not a database")];
    for (file, cause) in causes {
        let stderr = merge(&audit, &[file], "out").expect_status(2).stderr;
        assert!(stderr.contains(file) && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_shard_is_refused_while_it_runs_and_recovered_once_killed() {
    let audit = Audit::swept(512);
    let running = Running::until(&mut audit.command("out", &["--shard", "0/2"]), "witnessed");
    assert_contains(&merge(&audit, &["out"], "merged").expect_status(2).stderr, "still running");
    drop(running);
    merge(&audit, &["out"], "merged").expect_status(0);
    assert!(audit.count("merged", "SELECT count(*) FROM results") > 0);
}

#[test]
fn a_shard_with_no_jobs_is_no_pass() {
    assert_contains(&Audit::small().run("out", &["--shard", "2/3"]).expect_status(3).stdout, "This shard has no jobs");
}
