//! What a later `run` does again, and what it keeps.

use std::fs;

use crate::{
    audit::{Audit, is_as_tight},
    support::assert_contains,
};

#[test]
fn a_second_run_does_only_what_is_missing() {
    let audit = Audit::small();
    assert_eq!(audit.jobs_run(0), 4);
    let first = audit.jobs("out");
    assert_eq!(audit.jobs_run(0), 0);
    audit.edit("0-1", "0-2");
    assert_eq!(audit.jobs_run(0), 2);
    assert_eq!(audit.jobs("out")[..4], first);
}

#[test]
fn new_names_and_thresholds_only_judge_again() {
    let audit = Audit::small();
    audit.jobs_run(0);
    fs::rename(audit.scratch.path("pruned.pth"), audit.scratch.path("sparse.pth")).unwrap();
    audit.edit("pruned", "sparse");
    audit.edit("corner", "top left");
    audit.edit("100.0", "1e-6");
    assert!(audit.jobs("out").iter().all(|job| job["verdict"] == "fail" && job["region"] == "top left"));
    assert_eq!(audit.jobs_run(1), 0);
    assert_eq!(audit.count("out", "SELECT fail FROM variant_summary WHERE variant = 'sparse'"), 2);
}

#[test]
fn a_changed_file_is_never_served_its_old_results() {
    let audit = Audit::small();
    audit.jobs_run(0);
    let (first, path) = (audit.jobs("out"), audit.scratch.path("pruned.pth"));
    let pruned = fs::read(&path).unwrap();
    fs::copy(audit.scratch.path("float.pth"), &path).unwrap();
    assert!(audit.jobs("out").iter().all(|job| job["variant"] == "qat" || job["discrepancy"].is_null()));

    let stdout = audit.run("out", &[]).expect_status(0).stdout;
    assert_contains(&stdout, "Results that no longer apply: 2.");
    assert_contains(&stdout, "ran 2 jobs");
    assert_eq!(audit.jobs("out")[1]["discrepancy"]["witnessed"], 0.0);

    fs::write(&path, pruned).unwrap();
    assert_eq!(audit.jobs_run(0), 0);
    assert_eq!(audit.jobs("out"), first);
}

#[test]
fn copies_of_a_job_run_once_and_are_each_judged() {
    let audit = Audit::small();
    audit.edit("[[region]]", "[[variant]]\nname = \"copy\"\nfile = \"pruned.pth\"\n[[region]]");
    assert_contains(&audit.run("out", &[]).expect_status(0).stdout, "running 4 jobs");
    audit.edit("name = \"copy\"", "name = \"copy\"\nmax_discrepancy = 1e-6");
    assert_eq!(audit.jobs_run(1), 0);
    let verdicts: Vec<_> = audit.jobs("out").iter().map(|job| job["verdict"].clone()).collect();
    assert_eq!(verdicts, ["pass", "pass", "fail", "pass", "pass", "fail"]);
}

#[test]
fn a_tighter_tolerance_reopens_only_the_jobs_that_miss_it() {
    let audit = Audit::small();
    audit.edit("channels = [0]\nradius = 0.05", "at = [16, 16]\nradius = 0.1");
    audit.edit("100.0", "100.0\n[search]\ntolerance = 0.5");
    audit.jobs_run(0);
    let (loose, open) = (audit.jobs("out"), audit.count("out", "SELECT count(*) FROM jobs WHERE gap > 1e-4"));
    assert!(open > 0);
    audit.edit("tolerance = 0.5", "tolerance = 1e-4");
    assert_eq!(audit.jobs_run(0) as i64, open);
    assert_eq!(audit.count("out", "SELECT count(*) FROM jobs WHERE gap > 1e-4"), 0);
    assert!(audit.jobs("out").iter().zip(&loose).all(|(tight, loose)| is_as_tight(tight, loose)));
}

#[test]
fn a_longer_limit_takes_up_the_jobs_that_ran_out_of_time() {
    let audit = Audit::endless(0.3);
    assert_eq!(audit.jobs_run(0), 2);
    let short = audit.jobs("out");
    assert_eq!(audit.jobs_run(0), 0);
    audit.edit("seconds = 0.3", "seconds = 1");
    assert_eq!(audit.jobs_run(0), 2);
    for (long, short) in audit.jobs("out").iter().zip(&short) {
        assert!(long["stopped"] == "time" && long["seconds"].as_f64() > Some(0.9) && is_as_tight(long, short));
    }
}

#[test]
fn the_thread_count_changes_no_result() {
    let audit = Audit::swept(3);
    audit.edit("[require]", "[[region]]\nname = \"pixel\"\nat = [16, 16]\nsize = [1, 1]\nradius = 0.02\n[require]");
    audit.edit("0-7", "0-1");
    for threads in ["1", "5"] {
        audit.run(threads, &["--threads", threads]).expect_status(0);
    }
    assert_eq!(audit.results("1"), audit.results("5"));
}
