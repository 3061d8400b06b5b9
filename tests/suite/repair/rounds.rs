//! The loop, what it says of its images, and what it leaves on the disk.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use super::{assert_no_scratch_is_left, demo, held_out_medians, repair};
use crate::support::{Scratch, assert_contains, auditor, npy};

const PRUNED: &str = "file = 'pruned.pth'";
const CALIBRATED: &str = "--to copy.pth --source calibration.bin";

#[test]
fn a_failing_variant_gets_a_copy_that_run_passes_too() {
    let scratch = demo(PRUNED, "max_discrepancy = 0.5");
    let variant = fs::read(scratch.path("pruned.pth")).unwrap();
    scratch.run(["run", "campaign.toml"]).expect_status(1);
    let finished = repair(&scratch, CALIBRATED).expect_status(0);
    let [before, after] = held_out_medians(&finished);
    assert!(after < 0.3 * before, "{}", finished.stdout);
    assert_contains(&finished.stdout, "The fit saw none of the audited images.");
    assert_contains(&finished.stdout, "It passed. Round 1 is written to copy.pth");
    assert_eq!(fs::read(scratch.path("pruned.pth")).unwrap(), variant);
    assert_no_scratch_is_left(&scratch);

    let campaign = fs::read_to_string(scratch.path("campaign.toml")).unwrap();
    scratch.write("campaign.toml", campaign.replace("pruned.pth", "copy.pth"));
    scratch.run(["run", "campaign.toml"]).expect_status(0);
}

#[test]
fn later_rounds_fit_the_witnesses_and_name_their_images() {
    let scratch = demo(PRUNED, "max_discrepancy = 1e-4");
    let finished = repair(&scratch, &format!("{CALIBRATED} --rounds 2")).expect_status(1);
    for part in [
        "with 4 witnesses",
        "The fit saw 4 of the 4 audited images, so their results say less about other images: 0, 5, 10, 15.",
        "Refitting is not enough.",
        "It ran out of rounds. Round 2 is written",
    ] {
        assert_contains(&finished.stdout, part);
    }
}

#[test]
fn half_weights_stay_half_and_a_student_gets_its_last_layer_fitted() {
    let scratch = demo("file = 'half.safetensors'", "max_discrepancy = 1.0");
    let campaign = fs::read_to_string(scratch.path("campaign.toml")).unwrap();
    scratch.write("campaign.toml", campaign.replace("float.pth", "pruned.pth"));
    let [before, after] = held_out_medians(&repair(&scratch, CALIBRATED).expect_status(0));
    let [old, new] = ["half.safetensors", "copy.pth"].map(|name| fs::read(scratch.path(name)).unwrap());
    let header = 8 + usize::from(old[0]) + 256 * usize::from(old[1]);
    assert!(after < 0.1 * before && old.len() == new.len() && old[..header] == new[..header]);

    let scratch = demo("file = 'student.pth'\nlayers = 'student.layers.toml'", "max_discrepancy = 100");
    let finished = repair(&scratch, CALIBRATED).expect_status(0);
    let [before, after] = held_out_medians(&finished);
    assert!(after < 0.7 * before, "{}", finished.stdout);
    assert_contains(&finished.stdout, "they line up with no layer of the original");
}

#[test]
fn a_variant_that_no_round_beats_is_not_copied() {
    let scratch = demo("file = 'float.pth'", "max_discrepancy = 1.0");
    assert_contains(&repair(&scratch, CALIBRATED).expect_status(0).stdout, "nothing was written");
    assert!(!scratch.path("copy.pth").exists());
    assert_no_scratch_is_left(&scratch);
}

#[test]
fn audited_images_are_left_out_unless_the_user_names_nothing_else() {
    let scratch = demo(PRUNED, "max_discrepancy = 100");
    for (options, line) in [
        ("--to 1.pth", "Calibrating on 15 images, with 5 images held out"),
        ("--to 2.pth --source pictures --source pictures", "Calibrating on 15 images, with 5 images held out"),
        ("--to 3.pth --select 0-11 --hold-out 9-23", "Calibrating on 7 images, with 13 images held out"),
        ("--to 4.pth --source pictures --select 5,15", "The fit saw 2 of the 4 audited images"),
    ] {
        assert_contains(&repair(&scratch, options).expect_status(0).stdout, line);
    }
}

#[test]
fn a_request_that_cannot_be_met_is_refused_before_any_work() {
    let scratch = demo(PRUNED, "max_discrepancy = 1.0");
    scratch.write("taken.pth", "mine");
    scratch.write("floats.npy", npy("<f4", "(1, 3, 32, 32)", &[0; 4 * 3072]));
    for (options, cause) in [
        ("--to taken.pth", "taken.pth exists, and is never overwritten"),
        ("--to pruned.pth", "pruned.pth exists"),
        ("--to folder/", "needs the name of a file"),
        ("--to taken.pth/copy.pth", "cannot write in taken.pth"),
        ("--to copy.pth --select 0,5", "Name other images with --source"),
        ("--to copy.pth --hold-out 5", "audits every image of --hold-out"),
        ("--to copy.pth --select 0-99", "--select"),
        ("--to copy.pth --source missing", "--source"),
        ("--to copy.pth --source floats.npy", "its images are floats, but the campaign's are 8-bit pixels"),
    ] {
        assert_contains(&repair(&scratch, options).expect_status(2).stderr, cause);
    }
    let unknown = scratch.run(["repair", "campaign.toml", "--variant", "large", "--to", "copy.pth"]);
    assert_contains(&unknown.expect_status(2).stderr, "no variant `large`, only `small`");
    assert_eq!(fs::read(scratch.path("taken.pth")).unwrap(), b"mine");
    assert!(!scratch.path("campaign").exists() && !scratch.path("copy.pth").exists());
}

#[cfg(unix)]
#[test]
fn an_interruption_or_a_rival_file_leaves_no_copy() {
    let interrupt = |child: &Child, _: &Scratch| {
        // SAFETY: it only sends a signal, to a child that has not been waited for.
        assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
    };
    let take_name = |_: &Child, scratch: &Scratch| _ = scratch.write("copy.pth", "mine");
    for (disturb, status, left) in [(&interrupt as &dyn Fn(&_, &_), 130, None), (&take_name, 2, Some(b"mine".to_vec()))]
    {
        let scratch = demo(PRUNED, "max_discrepancy = 1e-4");
        let words = format!("repair campaign.toml --variant small {CALIBRATED}");
        let mut command = auditor();
        command.current_dir(scratch.path("")).args(words.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("Calibrating")).unwrap();
        disturb(&child, &scratch);
        lines.for_each(drop);
        assert_eq!((child.wait().unwrap().code(), fs::read(scratch.path("copy.pth")).ok()), (Some(status), left));
        assert_no_scratch_is_left(&scratch);
    }
}

#[test]
fn a_repair_that_runs_out_of_time_says_so() {
    let scratch = demo(PRUNED, "max_discrepancy = 1e-4");
    scratch.run(["run", "campaign.toml"]).expect_status(1);
    let finished = repair(&scratch, &format!("{CALIBRATED} --for 1ms")).expect_status(1);
    assert_contains(&finished.stdout, "It ran out of time. No round beat the variant, so nothing was written.");
}
