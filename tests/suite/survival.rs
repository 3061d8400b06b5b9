//! Runs that are killed, signalled, starved or given a deadline.
#![cfg(unix)]

use std::{
    env, fs,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    audit::{Audit, Running, eventually, is_as_tight},
    support::{Finished, assert_contains},
};

/// `AUDITOR_KILLS=200` gives the long form.
#[test]
fn killed_runs_resume_to_the_results_of_an_unbroken_one() {
    let mut kills_left: u32 = env::var("AUDITOR_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let audit = Audit::swept(kills_left.clamp(8, 64) as usize);
    let began = Instant::now();
    audit.run("whole", &[]).expect_status(0);
    let (expected, mut longest_life) = (audit.results("whole"), began.elapsed().min(Duration::from_secs(2)));
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for round in 0.. {
        let (output, mut kills) = (round.to_string(), 0);
        while kills_left > 0 {
            let mut child = audit.command(&output, &[]).stdout(Stdio::null()).spawn().unwrap();
            thread::sleep(longest_life.mul_f64(random.random()));
            child.kill().unwrap();
            match child.wait().unwrap().code() {
                None => (kills, kills_left) = (kills + 1, kills_left - 1),
                Some(0) => break,
                Some(status) => panic!("a resumed run ended with status {status}"),
            }
        }
        audit.run(&output, &[]).expect_status(0);
        audit.assert_intact(&output);
        assert!(audit.results(&output) == expected, "the results differ after {kills} kills");
        match (kills_left, kills) {
            (0, _) => break,
            (_, 0) => longest_life /= 2,
            _ => {}
        }
    }
}

#[test]
fn what_was_announced_survives_a_kill() {
    let audit = Audit::swept(256);
    drop(Running::until(&mut audit.command("out", &[]), "witnessed"));
    assert!(audit.jobs("out").iter().any(|job| job["verdict"] == "pass"));
    audit.assert_intact("out");
}

#[test]
fn a_long_job_goes_on_from_its_checkpoint_after_a_kill() {
    let audit = Audit::endless(60.0);
    audit.edit("0-1", "0");
    let running = Running::until(&mut audit.command("out", &[]), "running");
    eventually(|| audit.count("out", "SELECT count(*) FROM checkpoints") == 1);
    drop(running);
    let saved = audit.jobs("out").remove(0);

    // With its time all but spent, only a job that goes on can get beyond the sets that it had.
    audit.edit("60.0", &format!("{:?}", saved["seconds"].as_f64().unwrap() + 0.5));
    assert_eq!(audit.jobs_run(0), 1);
    let ended = audit.jobs("out").remove(0);
    assert!(ended["sets"].as_u64() >= saved["sets"].as_u64() && is_as_tight(&ended, &saved));
    assert!(ended["seconds"].as_f64() > saved["seconds"].as_f64());
}

#[test]
fn each_stopping_signal_ends_the_run_in_order() {
    let audit = Audit::endless(60.0);
    for signal in ["INT", "TERM", "HUP"] {
        let running = Running::until(&mut audit.command("out", &[]), "running");
        running.signal(signal);
        assert_contains(&running.finish().expect_status(130).stdout, "Interrupted");
        assert_eq!(audit.count("out", "SELECT count(*) FROM jobs WHERE finished"), 0);
    }
    audit.edit("60.0", "0.1");
    assert_eq!(audit.jobs_run(0), 2);
}

#[test]
fn interrupted_runs_resume_to_the_results_of_an_unbroken_one() {
    let audit = Audit::swept(8);
    audit.run("whole", &[]).expect_status(0);
    for _ in 0..3 {
        let running = Running::until(&mut audit.command("out", &[]), "stored");
        thread::sleep(Duration::from_millis(50));
        running.signal("TERM");
        running.finish();
    }
    audit.jobs_run(0);
    assert!(audit.results("out") == audit.results("whole"));
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let audit = Audit::endless(1.0);
    let running = Running::until(&mut audit.after_shell("trap '' HUP"), "running");
    running.signal("HUP");
    assert_contains(&running.finish().expect_status(0).stdout, "Done: ran 2 jobs");
}

#[test]
fn a_closed_pipe_changes_nothing() {
    let audit = Audit::small();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(audit.command("out", &[]).stdout(writer).status().unwrap().code(), Some(0));
    assert_eq!(audit.jobs_run(0), 0);
}

#[test]
fn a_second_run_is_refused_while_a_report_is_not() {
    let audit = Audit::endless(60.0);
    let _running = Running::until(&mut audit.command("out", &[]), "running");
    assert_contains(&audit.run("out", &[]).expect_status(2).stderr, "already running");
    audit.scratch.run(["report", "campaign.toml", "--output", "out", "--format", "json"]).expect_status(0).json();
}

#[test]
fn a_full_disk_ends_the_run_with_an_intact_database() {
    let audit = Audit::small();
    audit.jobs_run(0);
    audit.edit("0-1", "0-23");
    audit
        .edit("[require]", "[[region]]\nname = \"more\"\nsize = [1, 1]\nradius = 0\nsweep = { sample = 8 }\n[require]");
    let refusal = Finished::of(&mut audit.after_shell("ulimit -f 400")).expect_status(2);
    assert_contains(&refusal.stderr, "make room");
    audit.assert_intact("out");
    let stored = audit.count("out", "SELECT count(*) FROM results") as usize;
    assert!(stored >= 4);
    assert_eq!(audit.jobs_run(0), 24 * 2 * 9 - stored);
}

#[test]
fn a_run_whose_output_is_removed_ends_in_an_error() {
    let audit = Audit::endless(60.0);
    let errors = fs::File::create(audit.scratch.path("errors")).unwrap();
    let running = Running::until(audit.command("out", &[]).stderr(errors), "running");
    eventually(|| fs::remove_dir_all(audit.scratch.path("out")).is_ok());
    assert!(!running.finish().expect_status(2).stdout.contains("The results are in"));
    assert_contains(&fs::read_to_string(audit.scratch.path("errors")).unwrap(), "was removed or moved");
}

/// Has the kernel answer a command's requests for locks as Lustre does when mounted without them.
#[cfg(all(target_os = "linux", target_endian = "little", target_pointer_width = "64"))]
fn without_locks(command: &mut std::process::Command) -> &mut std::process::Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip = |value: i64, if_equal, otherwise| step(BPF_JMP | BPF_JEQ, value as u32, if_equal, otherwise);
    let (call, second_argument) = (0, 24);
    let mut filter = [
        load(call),
        skip(libc::SYS_flock, 4, 0),
        skip(libc::SYS_fcntl, 0, 4),
        load(second_argument),
        skip(libc::F_GETLK.into(), 1, 0),
        skip(libc::F_SETLK.into(), 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    // SAFETY: the hook makes only system calls, on a filter that it owns.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, move || {
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let is_set = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0;
            if is_set { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    }
}

#[test]
#[cfg(all(target_os = "linux", target_endian = "little", target_pointer_width = "64"))]
fn every_command_works_on_a_file_system_without_locks() {
    let audit = Audit::small();
    for (command, line) in [
        ("run campaign.toml --shard 0/2", "ran 2 jobs"),
        ("merge out", "Results added: 2"),
        ("report campaign.toml", "2 of 4 jobs still to run"),
        ("run campaign.toml", "ran 2 jobs"),
        ("show campaign.toml", "Witness"),
        ("watch campaign.toml", "2 pass"),
    ] {
        let mut program = crate::support::auditor();
        program.current_dir(audit.scratch.path("")).args(command.split(' ')).args(["--output", "out"]);
        assert_contains(&Finished::of(without_locks(&mut program)).expect_status(0).stdout, line);
    }
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let refusal = Audit::small().run("campaign.toml/out", &[]).expect_status(2);
    assert_contains(&refusal.stderr, "cannot create the output folder campaign.toml/out");
}

#[test]
fn too_little_memory_is_refused_before_any_job() {
    let audit = Audit::small();
    audit.edit("100.0", "100.0\n[search]\nmemory = \"40 MiB\"");
    assert_contains(&audit.run("out", &[]).expect_status(2).stderr, "raise it to at least");
    assert!(!audit.scratch.path("out").exists());
}

#[test]
fn a_region_of_many_values_counts_towards_the_memory_that_a_job_needs() {
    let audit = Audit::small();
    let layers = fs::read_to_string(audit.scratch.path("layers.toml")).unwrap();
    audit.scratch.write("shrunk.toml", layers.replace("layers = [", "layers = [{ avg_pool = 14 },"));
    let needed = |size: &str| {
        let campaign = format!(
            "input = {{ mean = 0, std = 1 }}
            images = {{ source = 'pictures', resize = 448, allow_chance = true }}
            original = {{ file = 'float.pth', layers = 'shrunk.toml' }}
            variant = [{{ file = 'pruned.pth' }}]
            region = [{{ size = {size}, radius = 0.1 }}]
            search = {{ memory = '16 MiB' }}"
        );
        audit.scratch.write("campaign.toml", campaign);
        let refusal = audit.run("out", &[]).expect_status(2).stderr;
        let limit = refusal.split('"').nth(1).and_then(|limit| limit.strip_suffix(" MiB")?.parse::<usize>().ok());
        limit.unwrap_or_else(|| panic!("{refusal}"))
    };
    assert!(needed("[448, 448]") > needed("[1, 1]") + 150);
}

#[test]
fn a_deadline_leaves_every_job_with_a_result_to_go_on_from() {
    let audit = Audit::endless(60.0);
    audit.edit("0-1", "0-2");
    let stdout = audit.run("out", &["--for", "8s", "--threads", "1"]).stdout;
    for line in ["quick pass over 3 jobs", "refining 3 jobs", "Stopped at the deadline"] {
        assert_contains(&stdout, line);
    }
    assert_eq!(audit.count("out", "SELECT count(*) FROM jobs WHERE witnessed > 0 AND NOT finished"), 3);
}
