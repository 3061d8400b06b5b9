//! `auditor check`: loads everything, and shows how it was understood.

mod estimate;
mod layers;

use std::{io::Write, iter, num::NonZeroUsize};

use anyhow::Result;

use self::{estimate::Estimate, layers::print_layers};
use super::{CampaignArgs, Status, files::options, output};
use crate::{
    campaign::{Accuracy, Matched, Plan, Sample, time_limit},
    import::{Arithmetic, Model},
    numeric::device,
    present, runner, text,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    /// How many images the accuracy and agreement are measured on [default: 200, or 25 of photos]
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// About how many seconds go to the trial jobs that estimate the campaign's time. 0 runs none
    #[arg(long, default_value = "4", value_name = "SECONDS", value_parser = options::amount)]
    trial: f64,
    /// Where the models run on those images
    #[arg(long, value_enum, default_value_t)]
    device: device::Choice,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<Status> {
        let campaign = self.campaign.read()?;
        let device = device::select(self.device, campaign.search.memory)?;
        let plan = Plan::load(campaign)?;
        device.iter().for_each(|device| plan.place_on(device));
        let variants = plan.variants.iter().map(|variant| (&*variant.label, &variant.model));
        let models: Vec<(&str, &Model)> = iter::once(("original", &plan.original)).chain(variants).collect();
        print_layers(out, &models)?;
        let matches = plan.match_runtimes()?;
        runner::check_memory(&plan)?;
        let usual_sample = if plan.dataset.holds_photos() { 25 } else { 200 };
        print_models(out, &plan, &models, self.sample.map_or(usual_sample, NonZeroUsize::get))?;
        print_readings(out, &models, &matches)?;
        print_jobs(out, &plan)?;
        if self.trial > 0.0 {
            writeln!(out, "{}", Estimate::measure(&plan, time_limit(self.trial)?)?)?;
        }
        if let Some(warning) = device.and_then(|device| device.warning()) {
            writeln!(out, "{warning}")?;
        }
        Ok(Status::Success)
    }
}

fn print_models(out: &mut dyn Write, plan: &Plan, models: &[(&str, &Model)], sample_size: usize) -> Result<()> {
    let (sample, normalisation) =
        (Sample::new(&plan.dataset, sample_size), plan.campaign.input.clone().unwrap_or_default());
    let classify = || models.iter().map(|(_, model)| sample.predict(&model.graph, &normalisation)).collect();
    let classes: Vec<_> = plan.within_memory(classify)?;
    let has_classes = plan.original.graph.output_count() > 1;
    let matching = |ours: &[usize], theirs: Option<&[usize]>| match theirs {
        Some(theirs) if has_classes => text::percent(Accuracy::between(ours, theirs).share()),
        _ => "-".into(),
    };
    let mut rows =
        vec![["", "arithmetic", "size", "parameters", "zeros", "accuracy", "agreement"].map(String::from).into()];
    for (index, (name, model)) in models.iter().enumerate() {
        rows.push(vec![
            name.to_string(),
            match model.arithmetic {
                Arithmetic::Narrow(precision) => precision.to_string(),
                other => other.engine().map_or("real".into(), |engine| engine.to_string()),
            },
            present::file_size(model),
            text::count(model.parameters),
            text::percent(model.zeros as f64 / model.parameters.max(1) as f64),
            matching(&classes[index], sample.labels().as_deref()),
            matching(&classes[index], (index > 0).then_some(&classes[0])),
        ]);
    }
    writeln!(out, "Models, measured on {}", text::counted(classes[0].len(), "image"))?;
    Ok(output::table(out, &rows, 2)?)
}

/// What each model is taken to compute, and whether its real runtime confirms that.
fn print_readings(out: &mut dyn Write, models: &[(&str, &Model)], matches: &[Option<Matched>]) -> Result<()> {
    writeln!(out, "\nTaken to compute")?;
    let mut rows = Vec::new();
    for ((name, model), matched) in models.iter().zip(matches) {
        rows.push(vec![name.to_string(), model.arithmetic.to_string()]);
        let mut note = |note: String| rows.push(vec![String::new(), note]);
        if let layers @ [_, ..] = &model.float_layers()[..] {
            note(format!("these layers stay float: {}", layers.join(", ")));
        }
        if let &Some(Matched { images, largest_error, tolerance }) = matched {
            let (images, [error, tolerance]) =
                (text::counted(images, "image"), [largest_error, tolerance].map(text::short));
            note(format!("its recorded outputs matched on {images}, to {error} (the tolerance is {tolerance})"));
        }
    }
    Ok(output::table(out, &rows, 2)?)
}

fn print_jobs(out: &mut dyn Write, plan: &Plan) -> Result<()> {
    writeln!(out, "\nRegions")?;
    let regions = plan.regions.chunk_by(|a, b| a.spec == b.spec).map(|patches| {
        let (patch, spec) = (&patches[0], &plan.campaign.regions[patches[0].spec]);
        if !patch.is_box() {
            return vec![spec.name.clone(), patch.extent.to_string()];
        }
        let place = match spec.sweep {
            Some(_) => text::counted(patches.len(), "position"),
            None => format!("row {}, column {}", patch.at[0], patch.at[1]),
        };
        let movement = present::movement(patch, plan.dataset.shape());
        vec![spec.name.clone(), movement, format!("at {place}"), text::counted(patch.free_values(), "free value")]
    });
    output::table(out, &regions.collect::<Vec<_>>(), 4)?;
    writeln!(out, "\nTo pass")?;
    let requirements = plan.variants.iter().map(|variant| vec![variant.label.clone(), present::requirement(variant)]);
    output::table(out, &requirements.collect::<Vec<_>>(), 2)?;
    let dataset = &plan.dataset;
    writeln!(
        out,
        "\nThe source holds {} of {}, {}.\n{} × {} × {} = {}",
        text::counted(dataset.count(), if dataset.is_8_bit() { "8-bit image" } else { "float image" }),
        dataset.shape(),
        if dataset.is_labelled() { "with labels" } else { "without labels" },
        text::counted(plan.images.len(), "image"),
        text::counted(plan.regions.len(), "region"),
        text::counted(plan.variants.len(), "variant"),
        text::counted(plan.job_count(), "job"),
    )?;
    Ok(())
}
