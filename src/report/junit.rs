//! Jobs as JUnit XML, for CI. It holds a failure or an error exactly when `run` exits with other than 0.

use std::io::{BufWriter, Write};

use anyhow::Result;

use super::markup::xml;
use crate::{
    analysis::Verdict,
    campaign::Plan,
    present::{self, Case},
    runner::Tally,
    store::Snapshot,
    text,
};

struct Test {
    name: String,
    seconds: f64,
    /// Its bounds, for the test's output.
    findings: String,
    /// The element that says why it did not pass, its type and its message.
    remark: Option<(&'static str, &'static str, String)>,
}

impl Test {
    /// A job that does not pass is only skipped if its variant passes by `share` all the same.
    fn new(name: String, seconds: f64, verdict: Option<Verdict>, is_tolerated: bool, message: String) -> Self {
        let element = match verdict {
            Some(Verdict::Pass) => None,
            Some(Verdict::Error) => Some("error"),
            Some(Verdict::Fail | Verdict::Undecided) if !is_tolerated => Some("failure"),
            _ => Some("skipped"),
        };
        Self {
            name,
            seconds,
            findings: String::new(),
            remark: element.map(|element| (element, present::word(verdict), message)),
        }
    }
}

/// Writes a suite for each variant: a test for its verdict, and one for each of its jobs.
pub fn write(plan: &Plan, snapshot: &Snapshot, out: &mut dyn Write) -> Result<()> {
    let tallies = Tally::of_variants(snapshot);
    let judge = |(variant, tally): (_, &Tally)| {
        let [passing, all] = [tally.images.pass, tally.images.total()].map(text::count);
        let message = format!("{passing} of {all} images pass; required: {}", present::requirement(variant));
        vec![Test::new("verdict".into(), 0.0, Some(tally.verdict()), false, message)]
    };
    let mut suites: Vec<_> = plan.variants.iter().zip(&tallies).map(judge).collect();
    for case in (0..snapshot.records.len()).map(|number| Case::new(plan, snapshot, number)) {
        let name = format!("image {}, {}", case.image_name(), case.patch().name);
        let seconds = case.summary().map_or(0.0, |summary| summary.seconds);
        let is_tolerated = tallies[case.job.variant].verdict() == Verdict::Pass;
        let test = Test::new(name, seconds, case.verdict(), is_tolerated, case.problem());
        suites[case.job.variant]
            .push(Test { findings: case.record.map(present::findings).unwrap_or_default(), ..test });
    }

    let mut out = BufWriter::with_capacity(1 << 16, out);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, r#"<testsuites name="{}" {}>"#, xml(&plan.campaign.name), totals(suites.iter().flatten()))?;
    for (variant, tests) in plan.variants.iter().zip(&suites) {
        let suite = xml(&variant.label);
        writeln!(out, "  <testsuite name=\"{suite}\" {}>\n    <properties>", totals(tests.iter()))?;
        for (name, model) in [("original", &plan.original), ("variant", &variant.model)] {
            writeln!(out, r#"      <property name="{name}.arithmetic" value="{}"/>"#, model.arithmetic)?;
            writeln!(out, r#"      <property name="{name}.sha256" value="{}"/>"#, model.sha256)?;
        }
        writeln!(out, "    </properties>")?;
        for Test { name, seconds, findings, remark } in tests {
            write!(out, r#"    <testcase classname="{suite}" name="{}" time="{seconds:.3}">"#, xml(name))?;
            if let Some((element, kind, message)) = remark {
                let message = xml(format!("{kind}: {message}").trim_end_matches(": "));
                write!(out, r#"<{element} message="{message}"/>"#)?;
            }
            if !findings.is_empty() {
                write!(out, "<system-out>{}</system-out>", xml(findings))?;
            }
            writeln!(out, "</testcase>")?;
        }
        writeln!(out, "  </testsuite>")?;
    }
    writeln!(out, "</testsuites>")?;
    Ok(out.flush()?)
}

fn totals<'a>(tests: impl Iterator<Item = &'a Test> + Clone) -> String {
    let count =
        |element| tests.clone().filter(|test| test.remark.as_ref().is_some_and(|remark| remark.0 == element)).count();
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let (all, seconds) = (tests.clone().count(), tests.map(|test| test.seconds).sum::<f64>());
    format!(r#"tests="{all}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{seconds:.3}""#)
}
