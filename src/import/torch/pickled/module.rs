//! Reads what a whole pickled module says about itself: its tree of modules, their classes and settings.

use anyhow::{Context, Result, bail, ensure};

use crate::import::{
    layers::{EPS, Layer, Padding, Pool, Word},
    pickle::Value,
    torch::names::{join, last_part},
};

/// What to do where the module cannot be checked against the list.
pub const USE_STATE_DICT: &str = "if the layer list is right, save `model.state_dict()` instead";

pub struct Module {
    pub prefix: String,
    pub class: String,
    /// The same for one object that is held under two names.
    pub identity: u32,
    pub role: Role,
}

pub enum Role {
    /// It calls each of these in turn.
    Sequence(Vec<Module>),
    /// Its `forward` is code that the file does not hold, which may call these in any order.
    Unknown(Vec<Module>),
    Layer {
        layer: Layer,
        is_in_place: bool,
    },
}

impl Module {
    /// The caller bounds the size and the depth of the tree.
    pub fn read(value: Value, prefix: &str) -> Result<Self> {
        let class = value.call().map_or("", |(class, _)| class);
        let describe = || describe(prefix, class);
        let attributes =
            attributes(value).context("it is quantized, or has a form of its own: save `model.state_dict()`");
        let settings = Settings(attributes.with_context(describe)?);
        let children = || {
            let entries = settings.0.get("_modules").into_iter().flat_map(Value::entries);
            let child = |(name, child): (Value, Value)| {
                Self::read(child, &join(prefix, name.text().context("a module has no name")?))
            };
            entries.filter(|(_, child)| !child.is_none()).map(child).collect::<Result<Vec<_>>>()
        };
        let role = match settings.ensure_plain().and_then(|()| settings.role(class, prefix)).with_context(describe)? {
            Role::Sequence(_) => Role::Sequence(children()?),
            Role::Unknown(_) => Role::Unknown(children()?),
            layer => layer,
        };
        Ok(Self { prefix: prefix.into(), class: class.into(), identity: value.identity(), role })
    }

    pub fn describe(&self) -> String {
        describe(&self.prefix, &self.class)
    }

    pub fn layer(&self) -> Option<&Layer> {
        if let Role::Layer { layer, .. } = &self.role { Some(layer) } else { None }
    }

    /// The layers in the tree, whoever calls them.
    pub fn layers(&self) -> Vec<&Layer> {
        match &self.role {
            Role::Sequence(children) | Role::Unknown(children) => children.iter().flat_map(Self::layers).collect(),
            Role::Layer { layer, .. } => vec![layer],
        }
    }

    /// The layers and the modules of unknown code that it calls in turn.
    pub fn calls(&self) -> Vec<&Self> {
        match &self.role {
            Role::Sequence(children) => children.iter().flat_map(Self::calls).collect(),
            _ => vec![self],
        }
    }

    /// Its whole layer list, if no part of it is unknown code.
    pub fn list(&self) -> Option<Vec<Layer>> {
        self.calls().into_iter().map(|call| call.layer().cloned()).collect()
    }
}

fn describe(prefix: &str, class: &str) -> String {
    match prefix {
        "" => format!("the pickled {}", last_part(class)),
        _ => format!("the pickled {} `{prefix}`", last_part(class)),
    }
}

/// The attributes of a `torch.nn.Module`.
pub fn attributes(value: Value<'_>) -> Option<Value<'_>> {
    const MOST_ATTRIBUTES: usize = 256;
    let has_modules =
        |state: &Value| state.entries().take(MOST_ATTRIBUTES).any(|(key, _)| key.text() == Some("_modules"));
    value.state().filter(has_modules)
}

/// One module's attributes.
#[derive(Clone, Copy)]
struct Settings<'p>(Value<'p>);

impl<'p> Settings<'p> {
    /// Hooks run code around `forward`. Those of pruning apply the masks, which are read as tensors.
    fn ensure_plain(self) -> Result<()> {
        let hooks = ["_forward_pre_hooks", "_forward_hooks"].into_iter().filter_map(|kind| self.0.get(kind));
        for (_, hook) in hooks.flat_map(Value::entries) {
            let name = hook.call().map(|(class, _)| class).or(hook.global()).unwrap_or("of its own");
            ensure!(
                name.starts_with("torch.nn.utils.prune."),
                "it has the hook {name}, which is not run: {USE_STATE_DICT}"
            );
        }
        ensure!(self.0.get("forward").is_none(), "its `forward` has been replaced: {USE_STATE_DICT}");
        Ok(())
    }

    /// Leaves a container's children to the caller.
    fn role(self, class: &str, prefix: &str) -> Result<Role> {
        let (library, own) = (class.split('.').next().unwrap_or_default(), last_part(class));
        let is_layer = match (library, own) {
            ("torch", "Sequential" | "DataParallel" | "QuantStub" | "DeQuantStub" | "Identity")
            | ("torchvision", "Conv2dNormActivation" | "ConvNormActivation") => return Ok(Role::Sequence(Vec::new())),
            ("torch", _) if class.contains(".intrinsic.modules.fused.") || class.contains(".modules.loss.") => {
                return Ok(Role::Sequence(Vec::new()));
            }
            ("torch", "Module" | "ModuleList" | "ModuleDict" | "QuantWrapper" | "FloatFunctional") => false,
            ("torch", _) if !class.starts_with("torch.nn.modules.") => {
                bail!("its class {class} is not supported: save `model.state_dict()`")
            }
            ("torch", _) | ("torchvision", "StochasticDepth") => true,
            _ => false,
        };
        if is_layer {
            return Ok(Role::Layer { layer: self.layer(own, prefix.into())?, is_in_place: self.is_set("inplace") });
        }
        let tensors = ["_parameters", "_buffers"].into_iter().filter_map(|kind| self.0.get(kind));
        let mut names = tensors.flat_map(Value::entries).filter_map(|(name, _)| name.text());
        ensure!(
            !names.any(|name| name.starts_with("weight") || name == "running_var"),
            "its class {class} has weights of its own, and code that the file does not hold: {USE_STATE_DICT}"
        );
        Ok(Role::Unknown(Vec::new()))
    }

    fn layer(self, class: &str, name: String) -> Result<Layer> {
        let kind = class.strip_suffix("1d").or(class.strip_suffix("2d")).unwrap_or(class);
        Ok(match kind {
            "Conv" => self.conv(name)?,
            "Linear" | "NonDynamicallyQuantizableLinear" => Layer::Linear { name, eps: EPS },
            "BatchNorm" | "SyncBatchNorm" => {
                self.ensure_evaluating()?;
                Layer::BatchNorm { name, eps: self.number("eps")? }
            }
            "Dropout" | "AlphaDropout" | "FeatureAlphaDropout" | "StochasticDepth" => {
                if self.number("p")? > 0.0 {
                    self.ensure_evaluating()?;
                }
                Layer::Word(Word::Dropout)
            }
            "ReLU" => Layer::Word(Word::Relu),
            "ReLU6" | "Hardtanh" => match [self.number("min_val")?, self.number("max_val")?] {
                [0.0, 6.0] => Layer::Word(Word::Relu6),
                range => Layer::Hardtanh(range),
            },
            "LeakyReLU" => Layer::LeakyRelu(self.number("negative_slope")?),
            "Tanh" => Layer::Word(Word::Tanh),
            "Sigmoid" => Layer::Word(Word::Sigmoid),
            "Hardswish" => Layer::Word(Word::Hardswish),
            "Hardsigmoid" => Layer::Word(Word::Hardsigmoid),
            "SiLU" => Layer::Word(Word::Silu),
            "GELU" if self.text("approximate") == Some("tanh") => Layer::Word(Word::GeluTanh),
            "GELU" => Layer::Word(Word::Gelu),
            "Softmax" | "LogSoftmax" if kind == class => {
                ensure!(self.is_unset("dim") || self.number("dim")?.abs() == 1.0, "it is not over the classes");
                Layer::Word(if kind == "Softmax" { Word::Softmax } else { Word::LogSoftmax })
            }
            "Flatten" => {
                let axes = [self.number("start_dim")?, self.number("end_dim")?];
                ensure!(matches!(axes, [0.0 | 1.0, -1.0 | 3.0]), "it flattens only the axes {axes:?}");
                Layer::Word(Word::Flatten)
            }
            "MaxPool" => Layer::MaxPool { pool: self.pool()?, dilation: self.pair("dilation")? },
            "AvgPool" => {
                ensure!(self.is_unset("divisor_override"), "its `divisor_override` is not supported");
                Layer::AvgPool { pool: self.pool()?, count_include_pad: self.is_set("count_include_pad") }
            }
            "AdaptiveAvgPool" => match self.pair("output_size")? {
                [1, 1] => Layer::Word(Word::GlobalAvgPool),
                size => Layer::AdaptiveAvgPool(size),
            },
            "AdaptiveMaxPool" if self.pair("output_size")? == [1, 1] => Layer::Word(Word::GlobalMaxPool),
            "ChannelShuffle" => Layer::ChannelShuffle(self.pair("groups")?[0]),
            "Upsample" | "UpsamplingNearest" => {
                let is_nearest = matches!(self.text("mode"), Some("nearest" | "nearest-exact"));
                ensure!(is_nearest && self.is_unset("size"), "only nearest upsampling by a whole factor is supported");
                Layer::Upsample(self.pair("scale_factor")?)
            }
            "ZeroPad" | "ConstantPad" => {
                let sides = match self.sizes("padding")?[..] {
                    [left, right] => [left, right, 0, 0],
                    [left, right, top, bottom] => [left, right, top, bottom],
                    _ => bail!("its `padding` is malformed"),
                };
                Layer::Pad { sides, value: self.number("value")? }
            }
            _ => bail!("{class} is not supported"),
        })
    }

    fn conv(self, name: String) -> Result<Layer> {
        ensure!(
            self.text("padding_mode").is_none_or(|mode| mode == "zeros"),
            "it pads with something other than zeros"
        );
        let padding = match self.text("padding") {
            Some("same") => Padding::Same,
            Some(_) => Padding::Each([0; 2]),
            None => Padding::Each(self.pair("padding")?),
        };
        let (stride, dilation, groups) = (self.pair("stride")?, self.pair("dilation")?, self.pair("groups")?[0]);
        Ok(Layer::Conv { name, stride, padding, dilation, groups, eps: EPS })
    }

    fn pool(self) -> Result<Pool> {
        let (kernel, padding, ceil_mode) = (self.pair("kernel_size")?, self.pair("padding")?, self.is_set("ceil_mode"));
        let stride = if self.is_unset("stride") { kernel } else { self.pair("stride")? };
        Ok(Pool { kernel, stride, padding, ceil_mode })
    }

    fn ensure_evaluating(self) -> Result<()> {
        ensure!(
            !self.is_set("training"),
            "it is in training mode, where it computes something else: save the model after `model.eval()`"
        );
        Ok(())
    }

    fn is_set(self, name: &str) -> bool {
        self.0.get(name).and_then(Value::int).is_some_and(|flag| flag != 0)
    }

    fn is_unset(self, name: &str) -> bool {
        self.0.get(name).is_none_or(Value::is_none)
    }

    fn text(self, name: &str) -> Option<&'p str> {
        self.0.get(name).and_then(Value::text)
    }

    fn number(self, name: &str) -> Result<f64> {
        self.0.get(name).and_then(Value::float).with_context(|| format!("its `{name}` is not a number"))
    }

    /// One whole number, or a few.
    fn sizes(self, name: &str) -> Result<Vec<usize>> {
        let size =
            |value: Value| value.float().filter(|&size| size >= 0.0 && size.fract() == 0.0).map(|size| size as usize);
        let sizes = self.0.get(name).and_then(|value| match value.items().len() {
            0 => size(value).map(|size| vec![size]),
            _ => value.items().take(8).map(size).collect(),
        });
        sizes.with_context(|| format!("its `{name}` is not made of whole numbers"))
    }

    fn pair(self, name: &str) -> Result<[usize; 2]> {
        match self.sizes(name)?[..] {
            [both] => Ok([both; 2]),
            [rows, columns] => Ok([rows, columns]),
            _ => bail!("its `{name}` has more than two numbers"),
        }
    }
}
