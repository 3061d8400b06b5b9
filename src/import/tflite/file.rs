//! Decodes the parts of a TFLite file that determine its function. Every read is checked against
//! the file's length. The numbers of the fields are those of LiteRT's `schema.fbs`.

use std::{borrow::Cow, fmt};

use anyhow::{Context, Result, bail, ensure};
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead, errors::ErrorKind, table_reader};

use super::names;
use crate::import::{
    lowering::signal::Array,
    tensor::{self, Element},
};

const DAMAGED: &str = "it starts like a TFLite file, but is truncated or damaged";
/// The most tensors, operators, operator codes or buffers.
const MOST_TABLES: usize = 1 << 15;
/// The most inputs or outputs of one operator.
const MOST_OPERANDS: usize = 1 << 8;

/// A FlatBuffers table.
#[derive(Clone, Copy)]
struct Table<'a>(table_reader::Table<'a>);

/// A FlatBuffers vector of tables, which are decoded when they are asked for.
#[derive(Clone, Copy)]
struct Tables<'a> {
    start: SliceWithStartOffset<'a>,
    len: usize,
}

impl<'a> TableRead<'a> for Table<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        table_reader::Table::from_buffer(buffer, offset).map(Self)
    }
}

impl<'a> TableRead<'a> for Tables<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        let number = |buffer, offset| <u32 as TableRead>::from_buffer(buffer, offset).map(|number| number as usize);
        let vector = buffer.advance(offset + number(buffer, offset)?)?;
        Ok(Self { start: vector.advance(4)?, len: number(vector, 0)? })
    }
}

impl<'a> Table<'a> {
    fn field<T: TableRead<'a>>(self, number: usize) -> Result<Option<T>> {
        self.0.access(number, "", "").ok().context(DAMAGED)
    }

    fn scalar<T: TableRead<'a> + Default>(self, number: usize) -> Result<T> {
        Ok(self.field(number)?.unwrap_or_default())
    }

    fn numbers<T: VectorRead<'a> + 'a>(self, number: usize, most: usize, what: &str) -> Result<Vec<T>> {
        let Some(vector) = self.field::<Vector<T>>(number)? else { return Ok(Vec::new()) };
        ensure!(vector.len() <= most, "it has {} {what}, and the limit is {most}", vector.len());
        Ok(vector.iter().collect())
    }

    fn tables(self, number: usize, what: &str) -> Result<Vec<Self>> {
        let Some(Tables { start, len }) = self.field(number)? else { return Ok(Vec::new()) };
        ensure!(len <= start.len() / 4, DAMAGED);
        ensure!(len <= MOST_TABLES, "it has more than the limit of {MOST_TABLES} {what}");
        (0..len).map(|index| Self::from_buffer(start, 4 * index).ok().context(DAMAGED)).collect()
    }

    fn text(self, number: usize) -> Result<Cow<'a, str>> {
        const LONGEST: usize = 200;
        let bytes: &[u8] = self.scalar(number)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
    }
}

/// A file's first subgraph, which is the one that runs.
pub struct File<'a> {
    pub bytes: &'a [u8],
    pub tensors: Vec<Tensor<'a>>,
    /// In the order in which they run.
    pub operators: Vec<Operator<'a>>,
    pub input: usize,
    pub output: usize,
}

pub struct Tensor<'a> {
    pub name: Cow<'a, str>,
    pub dims: Vec<usize>,
    /// The axes whose sizes the runtime works out as it goes, and for which `dims` holds only a 1.
    pub open_axes: Vec<usize>,
    /// As [`names::tensor_type`] gives it.
    pub kind: &'static str,
    /// Empty unless it is a constant.
    pub data: &'a [u8],
    table: Table<'a>,
}

/// The scales and zero points of a tensor: one of each, or one for each index of an axis.
#[derive(Default)]
pub struct Grid {
    pub scales: Vec<f32>,
    pub zeros: Vec<i64>,
    pub axis: usize,
}

pub struct Operator<'a> {
    /// Its place in the file.
    pub index: usize,
    pub name: Cow<'a, str>,
    /// An optional input may be left out.
    pub inputs: Vec<Option<usize>>,
    /// There is at least one.
    pub outputs: Vec<usize>,
    options: Option<(u8, Table<'a>)>,
}

/// An operator's table of options. One that the file leaves out has the defaults.
#[derive(Clone, Copy)]
pub struct Options<'a>(Option<Table<'a>>);

impl<'a> File<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let start = SliceWithStartOffset { buffer: bytes, offset_from_start: 0 };
        let model = Table::from_buffer(start, 0).ok().context(DAMAGED)?;
        let version: u32 = model.scalar(0)?;
        ensure!(version == 3, "its schema has the version {version}, and only 3 is supported");
        let graph = *model.tables(2, "subgraphs")?.first().context(DAMAGED)?;
        let buffers = model.tables(4, "buffers")?;
        let data = |index: u32| buffer(*buffers.get(index as usize).context(DAMAGED)?, bytes);
        for entry in model.tables(6, "entries of metadata")? {
            ensure!(
                entry.text(0)? != "reduced_precision_support" || !data(entry.scalar(1)?)?.ends_with(b"accfp16"),
                "it lets XNNPACK compute in float16 on some processors: convert it with float32 accumulation"
            );
        }
        let tensors = graph.tables(0, "tensors")?.into_iter().map(|table| Tensor::of(table, data(table.scalar(2)?)?));
        let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
        let codes = model.tables(1, "operator codes")?;
        let operators = graph.tables(3, "operators")?.into_iter().enumerate();
        let operators = operators.map(|(index, table)| Operator::of(index, table, &codes, tensors.len()));
        let only = |number, what| match operands(graph, number, what, tensors.len())?[..] {
            [Some(only)] => Ok(only),
            ref others => bail!("it has {} {what}, and needs exactly one", others.len()),
        };
        let (input, output) = (only(1, "inputs")?, only(2, "outputs")?);
        Ok(Self { bytes, operators: operators.collect::<Result<_>>()?, tensors, input, output })
    }
}

/// A large buffer lies after the FlatBuffer, at an offset from the file's start.
fn buffer<'a>(table: Table<'a>, file: &'a [u8]) -> Result<&'a [u8]> {
    match (table.scalar::<u64>(1)?, table.scalar::<u64>(2)?) {
        (0 | 1, _) => table.scalar(0),
        (offset, size) => file.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).context(DAMAGED),
    }
}

/// A list of tensors, in which -1 stands for none.
fn operands(table: Table, number: usize, what: &str, tensors: usize) -> Result<Vec<Option<usize>>> {
    let listed: Vec<i32> = table.numbers(number, MOST_OPERANDS, what)?;
    ensure!(listed.iter().all(|&index| (-1..tensors as i32).contains(&index)), DAMAGED);
    Ok(listed.into_iter().map(|index| index.try_into().ok()).collect())
}

impl<'a> Tensor<'a> {
    fn of(table: Table<'a>, data: &'a [u8]) -> Result<Self> {
        let name = table.text(3)?;
        let dims = table.numbers::<i32>(0, 8, "axes").and_then(|dims| {
            let dims: Vec<_> = dims.into_iter().map(|size| size as usize).collect();
            tensor::count(&dims).map(|_| dims)
        });
        let dims = dims.with_context(|| format!("the tensor `{name}`"))?;
        let signature = table.numbers::<i32>(7, 8, "axes")?;
        let open_axes = (0..dims.len()).filter(|&axis| signature.get(axis) == Some(&-1)).collect();
        Ok(Self { name, dims, open_axes, kind: names::tensor_type(table.scalar(1)?), data, table })
    }

    /// Whether these sizes agree with all that the file states of them.
    pub fn allows(&self, dims: &[usize]) -> bool {
        let agrees = |axis: usize| dims[axis] == self.dims[axis] || self.open_axes.contains(&axis);
        dims.len() == self.dims.len() && (0..dims.len()).all(agrees)
    }

    /// Whether its sizes follow from the number of its values.
    pub fn has_known_shape(&self) -> bool {
        self.open_axes.len() <= 1
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn grid(&self) -> Result<Grid> {
        const MOST_SCALES: usize = 1 << 20;
        let Some(table) = self.table.field::<Table>(4)? else { return Ok(Grid::default()) };
        ensure!(table.scalar::<u8>(4)? == 0, "{self} is quantized in blocks, or in a way of its own");
        let (scales, zeros) = (table.numbers(2, MOST_SCALES, "scales")?, table.numbers(3, MOST_SCALES, "zero points")?);
        let is_usable = |scale: &f32| (1e-30..1e30).contains(scale);
        ensure!(scales.iter().all(is_usable), "a scale of {self} is not a usable positive number");
        ensure!(zeros.iter().all(|zero| (-128..=255).contains(zero)), "a zero point of {self} is out of range");
        ensure!(scales.is_empty() || zeros.len() == scales.len(), "{self} has not one zero point for each scale");
        Ok(Grid { scales, zeros, axis: table.scalar::<i32>(6)? as usize })
    }

    /// Where the file holds its first scale, and its first zero point.
    pub fn offsets_of_grid(&self) -> Option<[usize; 2]> {
        let table = self.table.field::<Table>(4).ok()??;
        let offset = |number| Some(table.field::<Tables>(number).ok()??.start.offset_from_start);
        Some([offset(2)?, offset(3)?])
    }

    pub fn element(&self) -> Result<Element> {
        Ok(match self.kind {
            "float32" => Element::F32,
            "float16" => Element::F16,
            "int64" => Element::I64,
            "int32" => Element::I32,
            "int8" => Element::I8,
            "uint8" => Element::U8,
            other => bail!("{self} is of the type {other}, which is not supported"),
        })
    }

    /// A constant's stored numbers.
    pub fn values(&self) -> Result<Array<f64>> {
        ensure!(self.table.field::<Table>(6)?.is_none(), "{self} is sparse, which is not supported");
        let element = self.element()?;
        let (size, found) = (self.len() * element.size(), self.data.len());
        ensure!(size == found, "{self} has the shape {:?}, which needs {size} bytes, but it has {found}", self.dims);
        let values = element.doubles(self.data)?;
        ensure!(!values.iter().fold(false, |any, value| any | value.is_nan()), "{self} holds NaN");
        Ok(Array::from_shape_vec(&self.dims[..], values)?)
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the tensor `{}`", self.name)
    }
}

impl<'a> Operator<'a> {
    fn of(index: usize, table: Table<'a>, codes: &[Table<'a>], tensors: usize) -> Result<Self> {
        let code = *codes.get(table.scalar::<u32>(0)? as usize).context(DAMAGED)?;
        // Old files have only the first of these fields, which cannot hold a code above 127.
        let number = i32::from(code.scalar::<i8>(0)?).max(code.scalar(3)?);
        let name = match names::operator(number) {
            Some("CUSTOM") => format!("CUSTOM {}", code.text(1)?).into(),
            Some(name) => name.into(),
            None => format!("number {number}").into(),
        };
        let outputs: Option<Vec<_>> = operands(table, 2, "outputs", tensors)?.into_iter().collect();
        let outputs = outputs.filter(|outputs| !outputs.is_empty());
        let outputs = outputs.with_context(|| format!("the operator {name} has no output, which is not supported"))?;
        let kind: u8 = table.scalar(3)?;
        let options = table.field(4)?.map(|options| (kind, options));
        Ok(Self { index, name, inputs: operands(table, 1, "inputs", tensors)?, outputs, options })
    }

    pub fn input(&self, place: usize) -> Option<usize> {
        self.inputs.get(place).copied().flatten()
    }

    /// `kind` is the place of the operator's table in the schema's union of options.
    pub fn options(&self, kind: u8) -> Result<Options<'a>> {
        ensure!(self.options.is_none_or(|(stated, _)| stated == kind), "it has the options of another operator");
        Ok(Options(self.options.map(|(_, table)| table)))
    }
}

impl<'a> Options<'a> {
    pub fn get<T: TableRead<'a>>(self, number: usize, default: T) -> Result<T> {
        Ok(self.0.map(|table| table.field(number)).transpose()?.flatten().unwrap_or(default))
    }

    pub fn list(self, number: usize) -> Result<Vec<i32>> {
        self.0.map_or(Ok(Vec::new()), |table| table.numbers(number, 8, "axes"))
    }

    /// A size or a step for rows and for columns. The schema has the columns' first.
    pub fn pair(self, first: usize, default: i32) -> Result<[usize; 2]> {
        let pair = [self.get(first + 1, default)?, self.get(first, default)?];
        ensure!(pair.iter().all(|size| (1..=1 << 12).contains(size)), "its window has a size or step of {pair:?}");
        Ok(pair.map(|size| size as usize))
    }
}
