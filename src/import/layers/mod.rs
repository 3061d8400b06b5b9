//! The layer list: the structure that a state dict leaves out.

mod layer;
mod syntax;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::layer::{EPS, Layer, Padding, Parts, Pool, Word};
use self::syntax::inline;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct LayerList(pub Vec<Layer>);

impl LayerList {
    /// `layers = [...]`, with each layer that has weights on a new line.
    pub fn to_toml(&self) -> String {
        format!("layers = {}\n", array(&self.0, 0))
    }
}

fn array(layers: &[Layer], depth: usize) -> String {
    let mut text = String::from("[");
    for (index, layer) in layers.iter().enumerate() {
        let follows = index > 0 && matches!(layer, Layer::Word(_) | Layer::BatchNorm { .. } | Layer::LeakyRelu(_));
        text += &if follows { " ".into() } else { format!("\n{}", "  ".repeat(depth + 1)) };
        text += &match layer {
            Layer::Residual { body, shortcut, add } => {
                let shortcut = (!shortcut.is_empty()).then(|| format!(", shortcut = {}", array(shortcut, depth + 1)));
                let add = add.as_ref().map(|add| format!(", add = {}", inline(add)));
                let rest: String = shortcut.into_iter().chain(add).collect();
                format!("{{ residual = {}{rest} }},", array(body, depth + 1))
            }
            _ => inline(layer) + ",",
        };
    }
    format!("{text}\n{}]", "  ".repeat(depth))
}
