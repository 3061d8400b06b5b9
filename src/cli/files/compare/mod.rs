//! `auditor compare`: one job over the inputs of a VNN-LIB file, with no campaign and no database.

mod boxes;

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};

use super::options::{self, ModelArgs};
use crate::{
    analysis::{Agreement, Method, Outcome, Outputs, Requirement, Settings, Stop},
    campaign::share_input_order,
    cli::{Status, output},
    dataset::{Property, likely_shape},
    graph::Shape,
    import::{self, Engine, LayerList, Model, ModelSpec},
    present,
    report::json,
    store::Summary,
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// The uncompressed model's file
    original: PathBuf,
    /// The compressed model's file
    variant: PathBuf,
    /// The box of inputs, or a union of boxes. What the file asserts about outputs is ignored
    #[arg(long, value_name = "FILE")]
    vnnlib: PathBuf,
    /// The largest absolute difference that passes [default: none, so the job passes once it closes to the tolerance]
    #[arg(long, value_name = "LIMIT", value_parser = options::amount)]
    max_discrepancy: Option<f64>,
    /// Also require both models to give the same class everywhere
    #[arg(long)]
    same_class: bool,
    /// Require the same class only where the original's top logit leads its second by this much
    #[arg(long, value_name = "LEAD", requires = "same_class", value_parser = options::amount)]
    margin: Option<f64>,
    /// Which outputs are compared
    #[arg(long, default_value = "logits", ignore_case = true)]
    outputs: Outputs,
    /// How near the proved and the witnessed range must come
    #[arg(long, default_value_t = Settings::default().tolerance, value_parser = options::amount)]
    tolerance: f64,
    /// When the job is done
    #[arg(long, default_value = "tolerance", ignore_case = true)]
    stop: Stop,
    /// The time limit
    #[arg(long, default_value = "60", value_parser = options::seconds)]
    seconds: Duration,
    /// How the ranges are proved
    #[arg(long, default_value = "auto", ignore_case = true)]
    method: Method,
    /// Print the job as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
    /// The original's engine, where it is not the variant's
    #[arg(long, value_name = "ENGINE")]
    original_engine: Option<Engine>,
    /// The variant's layer list, where it is not the original's
    #[arg(long, value_name = "FILE")]
    variant_layers: Option<PathBuf>,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<Status> {
        let property = Property::read(&self.vnnlib)?;
        let models = self.load(&property)?;
        let [original, variant] = &models;
        rayon::join(|| original.graph.prepare(), || variant.graph.prepare());
        let Self { max_discrepancy, same_class, outputs, method, tolerance, stop, seconds: time, .. } = self;
        let require = Requirement { max_discrepancy, same_class, margin: self.margin.unwrap_or(0.0), outputs };
        let settings = Settings { require, method, tolerance, stop, time, ..Settings::default() };
        let outcome = boxes::audit(&property.boxes, &models, &settings)?;
        let verdict = outcome.verdict(&require);
        if self.json {
            let [name, region] =
                [&self.variant, &self.vnnlib].map(|path| path.file_stem().unwrap_or_default().to_string_lossy());
            let (engine, findings) = (variant.arithmetic.engine().map(Engine::name), Some((&outcome).into()));
            let job = json::Job { variant: &name, engine, image: 0, region: &region, verdict, error: None, findings };
            writeln!(out, "{}", serde_json::to_string(&job)?)?;
        } else {
            print(out, &outcome, &require, [original, variant])?;
        }
        Ok(verdict.into())
    }

    fn load(&self, property: &Property) -> Result<[Model; 2]> {
        let (common, inputs, path) = (self.models.spec(&self.original)?, property.input_count(), self.vnnlib.display());
        let common = ModelSpec { outputs: self.outputs.into(), ..common };
        let layers = self.variant_layers.as_deref().map(LayerList::read_file).transpose()?.or(common.layers.clone());
        let mut specs = [
            ModelSpec { engine: self.original_engine.or(common.engine), ..common.clone() },
            ModelSpec { file: self.variant.clone(), layers, ..common },
        ];
        let stated = self.models.shape().map_or_else(|| stated_shape(&specs), |given| Ok(Some(given)))?;
        let shape = stated.unwrap_or_else(|| likely_shape(inputs));
        specs[0].input = Some(shape);
        let original = import::load(&specs[0]).with_context(|| match stated {
            Some(_) => "the original".into(),
            None => format!("the original, on inputs of {shape} (--shape gives another shape)"),
        })?;
        let shape = original.graph.input_shape();
        let is_batch = inputs.is_multiple_of(shape.len());
        let remedy = if is_batch { ": a model is audited on one sample, so bound one row of its batch" } else { "" };
        ensure!(shape.len() == inputs, "{path} bounds {inputs} inputs, but the original takes {}{remedy}", shape.len());
        specs[1].input = Some(shape);
        let mut models = [original, import::load(&specs[1]).context("the variant")?];
        share_input_order(&mut models, &specs)?;
        let [original, variant] = &models;
        original.check_comparable(variant).context("the variant")?;
        if let Some(ties) = &property.ties {
            let tied = ties.iter().map(|&input| &original.input_order[input]);
            ensure!(
                tied.eq(&variant.input_order),
                "{path} ties the networks' inputs so that they get different images; \
                 each value must equal the one at the same channel, row and column"
            );
        }
        Ok(models)
    }
}

/// The shape that the original states. The variant's image stands in for none, or for a vector of as many values.
fn stated_shape(specs: &[ModelSpec; 2]) -> Result<Option<Shape>> {
    let stated = |spec: &ModelSpec| import::needs(&spec.file, spec.key.as_deref()).map(|needs| needs.input);
    Ok(match stated(&specs[0])? {
        Some(flat) if flat.pixels() == 1 => stated(&specs[1])?.filter(|shape| shape.len() == flat.len()).or(Some(flat)),
        None => stated(&specs[1])?.filter(|shape| shape.pixels() > 1),
        image => image,
    })
}

fn print(out: &mut dyn Write, outcome: &Outcome, require: &Requirement, models: [&Model; 2]) -> Result<()> {
    writeln!(out, "original: {}\nvariant:  {}\n", models[0].arithmetic, models[1].arithmetic)?;
    let mut rows =
        vec![["output", "at the centre", "witnessed difference", "proved difference"].map(String::from).into()];
    for (class, (&witnessed, &proved)) in outcome.witnessed.iter().zip(&outcome.proved).enumerate() {
        rows.push(vec![
            class.to_string(),
            text::number(outcome.original[class]),
            present::witnessed_range(witnessed),
            present::proved_range(proved),
        ]);
    }
    output::table(out, &rows, 1)?;
    writeln!(out)?;
    match outcome.agreement {
        Agreement::Unknown => {}
        Agreement::Proved if require.margin > 0.0 => {
            writeln!(out, "Both models give the same class wherever the original leads by {}.", require.margin)?;
        }
        Agreement::Proved => writeln!(out, "Both models give the same class everywhere.")?,
        Agreement::Refuted { original, variant, .. } => {
            writeln!(out, "On some input the original gives class {original} and the variant {variant}.")?;
        }
    }
    if let Some(bound) = outcome.unchecked_bound {
        writeln!(out, "Unchecked: {}.", present::unchecked_bound(bound))?;
    }
    writeln!(out, "Stopped: {}.", present::stop(&Summary::of(outcome), true))?;
    writeln!(
        out,
        "{}: the discrepancy is at least {} and at most {}, with a measured allowance of {}",
        present::word(Some(outcome.verdict(require))),
        text::at_least(outcome.witnessed_discrepancy),
        text::at_most(outcome.proved_discrepancy()),
        text::at_most(outcome.allowance),
    )?;
    Ok(())
}
