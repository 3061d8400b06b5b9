//! The models as a report lists them.

use std::{iter, path::Path};

use crate::{campaign::Plan, import::Model};

/// The original and then each variant: its name, its file as the campaign names it, and the model.
pub fn models(plan: &Plan) -> impl Iterator<Item = (&str, String, &Model)> {
    let campaign = &plan.campaign;
    let variants = plan.variants.iter().zip(&campaign.variants);
    let variants = variants.map(|(variant, entry)| (&variant.label[..], &entry.model.spec.file, &variant.model));
    let all = iter::once(("original", &campaign.original.spec.file, &plan.original)).chain(variants);
    all.map(|(name, file, model)| (name, as_named(plan, file), model))
}

/// A path from the campaign's folder, so that a report reads the same wherever it was made.
pub fn as_named(plan: &Plan, path: &Path) -> String {
    let within = plan.campaign.path.parent().and_then(|folder| path.strip_prefix(folder).ok());
    within.unwrap_or(path).display().to_string()
}

/// The share of a model's parameters that are zero.
pub fn sparsity(model: &Model) -> f64 {
    model.zeros as f64 / model.parameters.max(1) as f64
}
