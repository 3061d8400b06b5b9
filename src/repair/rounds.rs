//! The loop: fit, audit, add the witnesses, and keep the best copy.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    audit::Audit,
    copy::{Changes, Copier, Scope},
    figures::Comparison,
    images::{ImageChoice, Images},
    layers::Examples,
    remedy::Remedy,
    witnesses::Witness,
    workshop::{Cut, Machine, Workshop},
    write::{ensure_free, publish},
};
use crate::{
    analysis::Verdict,
    campaign::{Campaign, Plan},
    dataset::seeded_sample,
};

/// The folder, in the campaign's output, of the database that holds the audits of the copies.
const FOLDER: &str = "repair";
/// Heuristic: each round adds the witnesses of at most so many images.
const WITNESSES_A_ROUND: usize = 32;
/// Heuristic: a round's witnesses together count for this share of the calibration images, and each
/// for at most so many of them. More would trade the other images for those few.
const WITNESS_SHARE: f32 = 0.25;
const HEAVIEST_WITNESS: f32 = 16.0;
/// The most audited images on which accuracy is measured.
const MOST_MEASURED: usize = 500;

pub struct Request {
    /// Its name in the campaign.
    pub variant: String,
    pub to: PathBuf,
    pub images: ImageChoice,
    pub rounds: usize,
}

/// Round 0 is the audit of the variant itself.
pub enum Progress<'a> {
    Chosen { calibration: usize, held_out: usize },
    Fitting { round: usize, done: usize, layers: usize },
    Fitted { round: usize, changes: &'a Changes, witnesses: usize, time: Duration },
    Auditing { round: usize, done: usize, jobs: usize },
    Audited { round: usize, audit: &'a Audit },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Passed,
    NoGain,
    Rounds,
    Deadline,
}

/// A copy, and its audit.
pub struct Round {
    pub number: usize,
    pub audit: Audit,
    pub changes: Changes,
    /// The audited images that its fit has seen, by their number in the campaign's source.
    pub seen: BTreeSet<usize>,
    /// Holds the copy until it is dropped.
    folder: TempDir,
}

pub struct Repair {
    pub before: Audit,
    /// The copy that has been written. None if none beat the variant.
    pub best: Option<Round>,
    pub ending: Ending,
    /// Given with a copy.
    pub on_audited: Option<Comparison>,
    /// Given with a copy, if any images were held out.
    pub on_held_out: Option<Comparison>,
    /// For the copy, or else the variant, if that fails.
    pub remedy: Option<Remedy>,
}

/// Gives nothing, and writes nothing, if it is interrupted.
pub fn repair(
    campaign: Campaign,
    request: &Request,
    machine: &Machine,
    progress: &mut (dyn FnMut(Progress) + Send),
) -> Result<Option<Repair>> {
    match attempt(campaign, request, machine, progress) {
        Err(error) if error.downcast_ref() == Some(&Cut::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

fn attempt(
    mut campaign: Campaign,
    request: &Request,
    machine: &Machine,
    progress: &mut (dyn FnMut(Progress) + Send),
) -> Result<Repair> {
    let names: BTreeSet<_> = campaign.variants.iter().map(|variant| format!("`{}`", variant.name)).collect();
    campaign.variants.retain(|variant| variant.name == request.variant);
    let names = Vec::from_iter(names).join(", ");
    ensure!(!campaign.variants.is_empty(), "the campaign has no variant `{}`, only {names}", request.variant);
    let own_output = campaign.output.clone();
    campaign.output.push(FOLDER);
    let plan = Arc::new(machine.pool.install(|| Plan::load(campaign))?);
    ensure_free(&request.to, &plan.variants[0].model)?;
    let images = machine.pool.install(|| Images::choose(&plan, &request.images))?;
    drop(scratch_beside(&request.to)?);
    machine.pool.install(|| plan.verify())?;
    progress(Progress::Chosen { calibration: images.calibration.len(), held_out: images.held_out.len() });

    let mut rounds = Rounds { plan: &plan, images: &images, request, machine, progress, witnesses: Vec::new() };
    let before = match Audit::stored(&plan, &own_output, machine) {
        Some(audit) => audit,
        None => rounds.audit(0, plan.clone())?,
    };
    (rounds.progress)(Progress::Audited { round: 0, audit: &before });
    let mut best = None;
    let ending = match rounds.improve(&before, &mut best) {
        Err(error) if error.downcast_ref() == Some(&Cut::Deadline) => Ending::Deadline,
        ending => ending.with_context(|| format!("cannot repair the variant `{}`", request.variant))?,
    };

    let workshop = Workshop { deadline: None, ..machine.workshop() };
    let compare = |dataset, images: &[usize]| {
        let copy = best.as_ref().filter(|_| !images.is_empty()).map(|best| &best.audit.plan.variants[0].model.graph);
        copy.map(|copy| machine.pool.install(|| Comparison::of(&plan, copy, dataset, images, &workshop))).transpose()
    };
    let on_audited = compare(&plan.dataset, &seeded_sample(plan.images.iter().copied(), MOST_MEASURED, 0))?;
    let on_held_out = compare(images.dataset(), &images.held_out)?;
    workshop.go_on()?;
    if let Some(best) = &best {
        publish(&inside(&best.folder, &request.to), &request.to)?;
    }
    let remedy = best.as_ref().map_or(&before, |best| &best.audit).remedy(machine)?;
    Ok(Repair { before, best, ending, on_audited, on_held_out, remedy })
}

/// A hidden folder on the same file system, from which a file can move into place at once.
fn scratch_beside(to: &Path) -> Result<TempDir> {
    let is_file =
        to.file_name().is_some_and(|name| to.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    ensure!(is_file, "--to needs the name of a file, and {} is that of a folder", to.display());
    let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let made = fs::create_dir_all(folder).and_then(|()| TempDir::with_prefix_in(".auditor-repair-", folder));
    made.with_context(|| format!("cannot write in {}", folder.display()))
}

fn inside(folder: &TempDir, to: &Path) -> PathBuf {
    folder.path().join(to.file_name().unwrap_or_default())
}

struct Rounds<'a> {
    plan: &'a Plan,
    images: &'a Images<'a>,
    request: &'a Request,
    machine: &'a Machine,
    progress: &'a mut (dyn FnMut(Progress) + Send),
    /// Each with how much it counts. The latest come first, since a large model's first layers see only the first examples.
    witnesses: Vec<(Witness, f32)>,
}

impl Rounds<'_> {
    /// Each round starts from the variant. The first has no witnesses, so it sees no audited image.
    fn improve(&mut self, before: &Audit, best: &mut Option<Round>) -> Result<Ending> {
        let mut scope = Scope::All;
        for number in 1..=self.request.rounds {
            let round = self.round(number, scope)?;
            let (score, to_beat) = (round.audit.score(), best.as_ref().map_or(before, |best| &best.audit).score());
            let is_first_gain = best.is_none();
            if score < to_beat {
                let audit = &best.insert(round).audit;
                if audit.verdict() == Verdict::Pass {
                    return Ok(Ending::Passed);
                }
                self.add_witnesses(audit)?;
            } else if is_first_gain && scope == Scope::All && round.changes.fitted.len() > 1 {
                // Hidden layers that only seem to line up do harm, and the last one alone cannot.
                scope = Scope::Last;
                continue;
            }
            if score >= to_beat || !is_first_gain && !score.is_well_ahead_of(to_beat) {
                return self.machine.workshop().go_on().map(|()| Ending::NoGain);
            }
        }
        Ok(Ending::Rounds)
    }

    fn round(&mut self, number: usize, scope: Scope) -> Result<Round> {
        let (witnesses, images, began) = (&self.witnesses, self.images, Instant::now());
        let weights = witnesses.iter().map(|(_, weight)| *weight).chain(images.calibration.iter().map(|_| 1.0));
        let input = |example: usize| match witnesses.get(example) {
            Some((witness, _)) => Ok(witness.input.clone()),
            None => images.example(example - witnesses.len()),
        };
        let (folder, workshop) = (scratch_beside(&self.request.to)?, self.machine.workshop());
        let examples = Examples { weights: &weights.collect::<Vec<_>>(), input: &input };
        let copier =
            Copier { plan: self.plan, examples, scope, workshop: &workshop, path: &inside(&folder, &self.request.to) };
        let mut progress = |done, layers| (self.progress)(Progress::Fitting { round: number, done, layers });
        let (plan, changes) = self.machine.pool.install(|| copier.make(&mut progress))?;
        let seen = witnesses.iter().map(|(witness, _)| witness.image).chain(images.audited.iter().copied()).collect();
        (self.progress)(Progress::Fitted {
            round: number,
            changes: &changes,
            witnesses: witnesses.len(),
            time: began.elapsed(),
        });
        let audit = self.audit(number, Arc::new(plan))?;
        (self.progress)(Progress::Audited { round: number, audit: &audit });
        Ok(Round { number, audit, changes, seen, folder })
    }

    fn audit(&mut self, round: usize, plan: Arc<Plan>) -> Result<Audit> {
        Audit::run(plan, self.machine, &mut |done, jobs| (self.progress)(Progress::Auditing { round, done, jobs }))
    }

    fn add_witnesses(&mut self, audit: &Audit) -> Result<()> {
        let found = audit.witnesses(WITNESSES_A_ROUND, self.machine)?;
        let weight =
            (WITNESS_SHARE * self.images.calibration.len() as f32 / found.len() as f32).clamp(1.0, HEAVIEST_WITNESS);
        self.witnesses.splice(..0, found.into_iter().map(|witness| (witness, weight)));
        Ok(())
    }
}
