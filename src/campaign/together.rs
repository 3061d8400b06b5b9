//! Loads models that are all to be given the same input.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::{
    analysis::Outputs,
    graph::{Builder, Op, Shape},
    import::{self, Layer, Model, ModelSpec},
};

impl From<Outputs> for import::Outputs {
    fn from(outputs: Outputs) -> Self {
        match outputs {
            Outputs::Logits => Self::Logits,
            Outputs::Probabilities => Self::Probabilities,
        }
    }
}

impl Model {
    /// Refuses a variant whose inputs or outputs are not those of this model.
    pub fn check_comparable(&self, variant: &Self) -> Result<()> {
        let [ours, theirs] = [self, variant].map(|model| (model.graph.input_shape(), model.graph.output_count()));
        ensure!(ours.0 == theirs.0, "its input is {}, but the original's is {}", theirs.0, ours.0);
        ensure!(ours.1 == theirs.1, "it has {} outputs, but the original has {}", theirs.1, ours.1);
        Ok(())
    }

    pub fn takes_channels_last(&self) -> bool {
        !self.input_order.is_sorted()
    }
}

/// A model that takes a flat vector does not say in which order that holds an image. It is given
/// the order of the original, which comes first, or else that of the models that do take an image.
pub fn share_input_order(models: &mut [Model], specs: &[ModelSpec]) -> Result<()> {
    let Some(leader) = models.iter().position(Model::takes_channels_last) else { return Ok(()) };
    let (shape, order) = (models[leader].graph.input_shape(), models[leader].input_order.clone());
    let flat: Vec<Option<Model>> = specs.iter().map(|spec| load_if_flat(spec, shape.len())).collect::<Result<_>>()?;
    if let Some(rival) = (0..models.len()).find(|&index| flat[index].is_none() && !models[index].takes_channels_last())
    {
        let [original, last, first] = [0, leader, rival].map(|index| specs[index].file.display());
        ensure!(
            flat[0].is_none(),
            "{original} takes a flat vector, whose order is in doubt: {last} takes an image with its channels last, \
             and {first} with its channels first. Audit those two apart"
        );
        if rival == 0 {
            return Ok(());
        }
    }
    for (model, flat) in models.iter_mut().zip(flat) {
        if let Some(flat) = flat {
            *model = fed_in_order(flat, shape, &order)?;
        }
    }
    Ok(())
}

/// The model on a vector, if that is what it takes. A layer list that flattens takes an image, as PyTorch holds it.
fn load_if_flat(spec: &ModelSpec, len: usize) -> Result<Option<Model>> {
    let needs = import::needs(&spec.file, spec.key.as_deref())?;
    let is_dense_first = matches!(spec.layers.as_ref().and_then(|layers| layers.0.first()), Some(Layer::Linear { .. }));
    if needs.layers && !is_dense_first || needs.input.is_some_and(|input| input.pixels() > 1) {
        return Ok(None);
    }
    let loaded = import::load(&ModelSpec { input: Some(Shape::vector(len)), ..spec.clone() });
    Ok(loaded.ok().filter(|model| model.graph.input_shape().pixels() == 1))
}

/// Puts a rearrangement in front of a model that takes a vector. `order` is as [`Model::input_order`].
fn fed_in_order(flat: Model, shape: Shape, order: &[usize]) -> Result<Model> {
    let (mut builder, nodes) = (Builder::new(shape)?, flat.graph.nodes());
    builder.compute_in(nodes[0].precision);
    let sources = order.iter().map(|&planar| Some(shape.stored_index(planar) as u32)).collect();
    let rearrange = Op::Gather { sources, shape: nodes[0].shape };
    let mut moved_to = vec![builder.push("flatten, channels last", rearrange, &[Builder::INPUT])?];
    for node in &nodes[1..] {
        builder.compute_in(node.precision);
        let inputs: Vec<_> = node.inputs.iter().map(|&input| moved_to[input]).collect();
        moved_to.push(builder.push(&node.name, node.op.clone(), &inputs)?);
    }
    let graph = builder.finish(moved_to[flat.graph.output()])?;
    let digest = hex::encode(Sha256::digest(format!("{}\nchannels last {shape}", flat.digest)));
    Ok(Model { graph, digest, input_order: order.into(), ..flat })
}
