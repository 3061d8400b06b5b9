//! The runner as a reporter sees it: events, pause, skip, and jobs that fail.

use std::{sync::Arc, time::Duration};

use auditor::{
    analysis::Verdict,
    campaign::{Campaign, Plan},
    graph::{Builder, Op, Shape},
    runner::{self, Control, Ending, Event, Events, Options},
    store::{Live, Reader, Record},
};

use crate::audit::{Audit, block_on};

fn plan(audit: &Audit) -> Plan {
    let mut campaign = Campaign::read(&audit.scratch.path("campaign.toml")).unwrap();
    campaign.output = audit.scratch.path("out");
    Plan::load(campaign).unwrap()
}

async fn start(plan: Plan, control: &Control) -> Events {
    let pool = Arc::new(runner::thread_pool(1).unwrap());
    runner::start(Arc::new(plan), Options { pool, shard: None, deadline: None, control: control.clone() })
        .await
        .unwrap()
}

async fn first<T>(events: &mut Events, pick: impl Fn(Event) -> Option<T>) -> T {
    loop {
        if let Some(found) = pick(events.recv().await.expect("the events ended")) {
            return found;
        }
    }
}

/// Waits until this job has bounds.
async fn under_way(events: &mut Events, job: usize) -> Live {
    let shows_job = |live: &Live| live.workers.iter().flatten().any(|it| it.job == job && it.progress.sets > 0);
    first(events, |event| if let Event::Live(live) = event { live.filter(shows_job) } else { None }).await
}

/// The last record of each of four jobs, and how the run ended.
async fn rest(mut events: Events) -> ([Option<Record>; 4], Ending) {
    let mut records = [const { None }; 4];
    loop {
        match events.recv().await.unwrap() {
            Event::Recorded(batch) => batch.into_iter().for_each(|(job, record)| records[job] = Some(record)),
            Event::Ended(ending) => return (records, ending),
            _ => {}
        }
    }
}

#[test]
fn a_job_that_breaks_the_analysis_is_an_error_and_is_retried() {
    let audit = Audit::small();
    let mut broken = plan(&audit);
    let mut misfit = Builder::new(Shape { channels: 2, height: 1, width: 1 }).unwrap();
    let output = misfit.push("softmax", Op::Softmax, &[0]).unwrap();
    broken.variants[0].model.graph = misfit.finish(output).unwrap();
    let require = broken.variants[0].require;
    let (records, ending) = block_on(async { rest(start(broken, &Control::default()).await).await });
    assert_eq!(ending, Ending::Complete);
    let verdicts = records.map(|record| record.unwrap().verdict(&require));
    assert_eq!(verdicts, [Verdict::Error, Verdict::Pass, Verdict::Error, Verdict::Pass]);
    assert_eq!(audit.count("out", "SELECT count(*) FROM jobs WHERE verdict = 'error' AND error != ''"), 2);
    assert_eq!(audit.jobs_run(0), 2);
}

#[test]
fn a_skipped_job_keeps_its_ranges_and_a_follower_sees_the_next() {
    let (audit, control) = (Audit::endless(60.0), Control::default());
    block_on(async {
        let mut events = start(plan(&audit), &control).await;
        under_way(&mut events, 0).await;
        control.skip(0);
        let mut followed = runner::follow(Reader::of(&plan(&audit)).await.unwrap());
        assert!(under_way(&mut followed, 1).await.memory > 0);
        while control.outcome(0).await.is_err() {}
        control.stop();
        let (records, ending) = rest(events).await;
        assert_eq!(ending, Ending::Interrupted);
        assert!(records[0].as_ref().is_some_and(|record| !record.finished && record.summary.is_some()));
    });
}

#[test]
fn a_pause_takes_nothing_from_a_job_s_time() {
    let (audit, control) = (Audit::endless(2.0), Control::default());
    audit.edit("0-1", "0");
    let (records, _) = block_on(async {
        let mut events = start(plan(&audit), &control).await;
        first(&mut events, |event| matches!(event, Event::Live(_)).then_some(())).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        control.set_paused(true);
        tokio::time::sleep(Duration::from_secs(2)).await;
        control.set_paused(false);
        rest(events).await
    });
    let record = records[0].clone().unwrap();
    assert!(record.finished && record.summary.unwrap().seconds > 1.8, "{record:?}");
}
