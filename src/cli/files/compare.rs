//! `auditor compare`: one job over a VNN-LIB box, with no campaign and no database.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};

use super::options::{self, ModelArgs};
use crate::{
    analysis::{Agreement, Axis, Method, Outcome, Outputs, Region, Requirement, Settings, Stop, Subject, Unwatched},
    cli::{Status, output},
    dataset::{likely_shape, read_box},
    graph::Shape,
    import::{self, Engine, LayerList, Model, ModelSpec},
    numeric::Interval,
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
    /// The box of inputs. What the file asserts about outputs is ignored
    #[arg(long, value_name = "FILE")]
    vnnlib: PathBuf,
    /// The largest absolute difference that passes [default: any proved bound]
    #[arg(long, value_name = "LIMIT", value_parser = options::amount)]
    max_discrepancy: Option<f64>,
    /// Also require both models to give the same class everywhere
    #[arg(long)]
    same_class: bool,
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
        let ranges = read_box(&self.vnnlib)?;
        let [original, variant] = self.load(ranges.len())?;
        rayon::join(|| original.graph.prepare(), || variant.graph.prepare());
        let (image, region) = centre_and_region(&ranges, &original.input_order);
        let Self { max_discrepancy, same_class, outputs, method, tolerance, stop, seconds: time, .. } = self;
        let require = Requirement { max_discrepancy, same_class, margin: 0.0, outputs };
        let settings = Settings { require, method, tolerance, stop, time, ..Settings::default() };
        let outcome =
            Subject::new(&original.graph, &image).audit(&variant.graph, &region, &settings, None, &Unwatched)?;
        let verdict = outcome.verdict(&require);
        if self.json {
            let [name, region] =
                [&self.variant, &self.vnnlib].map(|path| path.file_stem().unwrap_or_default().to_string_lossy());
            let (engine, findings) = (variant.arithmetic.engine().map(Engine::name), Some((&outcome).into()));
            let job = json::Job { variant: &name, engine, image: 0, region: &region, verdict, error: None, findings };
            writeln!(out, "{}", serde_json::to_string(&job)?)?;
        } else {
            print(out, &outcome, &require, [&original, &variant])?;
        }
        Ok(verdict.into())
    }

    fn load(&self, inputs: usize) -> Result<[Model; 2]> {
        let spec = self.models.spec(&self.original)?;
        let stated = match spec.input {
            None => import::needs(&spec.file, spec.key.as_deref())?.input,
            given => given,
        };
        let shape: Shape = stated.unwrap_or_else(|| likely_shape(inputs));
        let original = ModelSpec { input: Some(shape), engine: self.original_engine.or(spec.engine), ..spec.clone() };
        let original = import::load(&original).with_context(|| match stated {
            Some(_) => "the original".into(),
            None => format!("the original, on inputs of {shape} (--shape gives another shape)"),
        })?;
        let shape = original.graph.input_shape();
        let path = self.vnnlib.display();
        ensure!(shape.len() == inputs, "{path} bounds {inputs} inputs, but the original takes {}", shape.len());
        let layers = self.variant_layers.as_deref().map(LayerList::read_file).transpose()?.or(spec.layers);
        let variant = import::load(&ModelSpec { file: self.variant.clone(), layers, input: Some(shape), ..spec });
        let variant = variant.and_then(|variant| original.check_comparable(&variant).map(|()| variant));
        Ok([original, variant.context("the variant")?])
    }
}

/// `order` takes the file's inputs to channel, row, column order. An input that is fixed at an
/// `f32` needs no axis.
fn centre_and_region(ranges: &[Interval], order: &[usize]) -> (Vec<f32>, Region) {
    let (mut centre, mut axes) = (vec![0.0; ranges.len()], Vec::new());
    for (&range, &index) in ranges.iter().zip(order) {
        centre[index] = range.middle() as f32;
        if range != Interval::point(centre[index].into()) {
            axes.push(Axis { index, range, levels: None });
        }
    }
    axes.sort_by_key(|axis| axis.index);
    (centre, Region { axes })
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
        "{}: the discrepancy is at least {} and at most {}",
        present::word(Some(outcome.verdict(require))),
        text::at_least(outcome.witnessed_discrepancy),
        text::at_most(outcome.proved_discrepancy()),
    )?;
    Ok(())
}
