//! The path that a GPU takes, on candle's CPU device.

use anyhow::Result;
use auditor::{
    analysis::{Method, Outcome, Settings, Stopped, Subject, Unwatched},
    campaign::{Campaign, Plan, Sample},
    numeric::device::Device,
};

use crate::{
    audit::Audit,
    support::{Finished, SMALL_CAMPAIGN, assert_contains},
};

/// One whole pixel, in the demo's models. The plan reads its pictures from the audit's folder.
fn plan(audit: &Audit) -> Result<Plan> {
    audit.scratch.write("campaign.toml", SMALL_CAMPAIGN.replace("channels = [0]", "at = [9, 9]"));
    Plan::load(Campaign::read(&audit.scratch.path("campaign.toml"))?)
}

fn audit_pruned(plan: &Plan, method: Method) -> Result<Outcome> {
    let (image, settings) = (plan.image(0)?, Settings { method, ..plan.settings(1) });
    let variant = &plan.variants[1].model.graph;
    Subject::new(&plan.original.graph, &image.input).audit(variant, &image.region(0), &settings, None, &Unwatched)
}

#[test]
fn whole_jobs_on_a_device_prove_what_the_cpu_proves_and_repeat_exactly() -> Result<()> {
    let audit = Audit::small();
    let (plain, placed, device) = (plan(&audit)?, plan(&audit)?, Device::stand_in());
    placed.place_on(&device);
    for (method, slack) in [(Method::Affine, 1e-9), (Method::Separated, 1e-9), (Method::Auto, 1e-3)] {
        let before = device.completed();
        let (expected, found) = (audit_pruned(&plain, method)?, audit_pruned(&placed, method)?);
        assert!(device.completed() > before, "{method} left the device idle");
        assert!(method != Method::Auto || found.stopped == Stopped::Tolerance);
        for ((ours, theirs), attained) in found.proved.iter().zip(&expected.proved).zip(&expected.witnessed) {
            assert!((ours.low - theirs.low).abs() <= slack && (ours.high - theirs.high).abs() <= slack, "{method}");
            assert!(ours.contains(attained.low) && ours.contains(attained.high), "{method}");
        }
        assert_eq!(audit_pruned(&placed, method)?.proved, found.proved);
    }
    assert_eq!(device.warning(), None);
    Ok(())
}

#[test]
fn accuracy_is_measured_on_the_device_for_float_models_only() -> Result<()> {
    let audit = Audit::small();
    let (plan, device) = (plan(&audit)?, Device::stand_in());
    let (sample, normalisation) = (Sample::new(&plan.dataset, 6), plan.campaign.input.clone().unwrap());
    let classes =
        || [&plan.original, &plan.variants[0].model].map(|model| sample.predict(&model.graph, &normalisation).unwrap());
    let expected = classes();
    plan.place_on(&device);
    assert_eq!(classes(), expected);
    assert_eq!((device.completed(), device.warning()), (1, None));
    Ok(())
}

#[test]
fn with_no_gpu_cuda_is_refused_and_auto_uses_the_cpu() {
    let audit = Audit::small();
    let run = |device| Finished::of(audit.command(device, &["--device", device]).env("CUDA_VISIBLE_DEVICES", ""));
    let cause = if cfg!(feature = "cuda") { "no CUDA GPU could be opened" } else { "`--features cuda`" };
    assert_contains(&run("cuda").expect_status(2).stderr, cause);
    assert!(!audit.scratch.path("cuda").exists());
    run("auto").expect_status(0);
    run("cpu").expect_status(0);
    assert_eq!(audit.results("auto"), audit.results("cpu"));
}
