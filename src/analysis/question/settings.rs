//! What a job asks, and how hard it may work.

use std::{fmt, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::{Graph, Op};

/// How the ranges are proved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// An anytime search that combines the others.
    #[default]
    Auto,
    /// Exact splitting into ImageStars, depth first.
    Star,
    /// One pass with an interval for each neuron.
    Interval,
    /// One pass with a linear function of interval variables for each neuron.
    Symbolic,
    /// One pass with a lower and an upper linear function for each neuron.
    Separated,
    /// One pass of affine arithmetic, with rounding in an error term for each layer.
    Affine,
    /// One pass of affine arithmetic, with rounding in an interval for each neuron.
    AffineInterval,
    /// A mixed-integer program finds witnesses. Its own bound is unchecked and passes nothing.
    Milp,
}

impl Method {
    /// Says so if the method cannot carry a layer of this model, or these outputs.
    pub fn check(self, model: &Graph, outputs: Outputs) -> Result<()> {
        let is_exact = matches!(self, Self::Star | Self::Milp);
        ensure!(
            !is_exact || outputs == Outputs::Logits,
            "method `{self}` cannot carry a softmax, so it cannot compare probabilities: use `auto`"
        );
        if matches!(self, Self::Auto | Self::Interval | Self::Separated)
            || self == Self::Star && model.input_quantizers().is_some()
        {
            return Ok(());
        }
        for node in model.nodes() {
            let kind = match node.op {
                Op::IntPool(_) | Op::Table(_) => "an integer kernel other than a convolution",
                Op::Quantize(_) if is_exact => "a quantizer",
                Op::Softmax if is_exact => "a softmax, and not piecewise linear",
                Op::Multiply if is_exact => "a product of two layers, and not piecewise linear",
                Op::Activation(activation) if is_exact && activation.hinges().is_none() => {
                    &format!("a {}, and not piecewise linear", activation.name())
                }
                Op::Quantize(_) | Op::Softmax | Op::Activation(_) | Op::Dequantize(_) | Op::IntConv(_) => continue,
                Op::Input | Op::Conv(_) | Op::Scale(_) | Op::Add | Op::Gather { .. } => continue,
                Op::MaxPool(_) | Op::AvgPool { .. } | Op::Multiply | Op::Concat => continue,
            };
            bail!("method `{self}` cannot carry layer `{}`, which is {kind}: use `auto`", node.name);
        }
        Ok(())
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Which outputs are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Outputs {
    /// The values before any final softmax.
    #[default]
    Logits,
    /// The softmax of the logits.
    Probabilities,
}

impl Outputs {
    /// What is left to apply to a model's own outputs.
    pub fn after(self, model: &Graph) -> Self {
        if model.gives_probabilities() { Self::Logits } else { self }
    }
}

/// When a job is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// When each end of each class is proved to within the tolerance of a witnessed value.
    #[default]
    Tolerance,
    /// As soon as the job passes or fails.
    Verdict,
}

/// What a variant must meet to pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    /// With neither this nor `same_class`, a job passes once it closes to the tolerance.
    pub max_discrepancy: Option<f64>,
    pub same_class: bool,
    /// `same_class` applies only where the original's top logit leads its second by this much.
    pub margin: f64,
    pub outputs: Outputs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub require: Requirement,
    pub method: Method,
    pub tolerance: f64,
    pub stop: Stop,
    pub time: Duration,
    /// The bytes that this job may use, beyond the models.
    pub memory: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            require: Requirement::default(),
            method: Method::Auto,
            tolerance: 1e-3,
            stop: Stop::Tolerance,
            time: Duration::from_secs(60),
            memory: 2 << 30,
        }
    }
}
