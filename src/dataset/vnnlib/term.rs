//! The bracketed terms of which a VNN-LIB file consists.

use std::iter::{self, Peekable};

use anyhow::{Context, Result, bail, ensure};

const DEEPEST_NESTING: usize = 32;

pub(super) enum Term<'a> {
    /// A name, operator or number, with the text between any square brackets that follow it.
    Atom(&'a str, Option<&'a str>),
    List(Vec<Term<'a>>),
}

/// The file's commands, each with the line on which it starts.
pub(super) fn commands(text: &str) -> impl Iterator<Item = (usize, Result<Term<'_>>)> {
    let mut tokens = tokens(text).peekable();
    iter::from_fn(move || Some((tokens.peek()?.0, Term::parse(&mut tokens, 0))))
}

/// Round brackets, whole square brackets and words, each with its line.
fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // A carriage return alone also ends a line, and so a comment.
    (1..).zip(text.lines().flat_map(|line| line.split('\r'))).flat_map(|(number, line)| {
        let mut rest = line.split(';').next().unwrap_or_default();
        iter::from_fn(move || {
            rest = rest.trim_start();
            let end = match rest.chars().next()? {
                '(' | ')' => Some(1),
                '[' => rest.find(']').map(|end| end + 1),
                _ => rest.find(|letter: char| letter.is_whitespace() || "()[".contains(letter)),
            };
            let token;
            (token, rest) = rest.split_at(end.unwrap_or(rest.len()));
            Some((number, token))
        })
    })
}

impl<'a> Term<'a> {
    fn parse(tokens: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>, depth: usize) -> Result<Self> {
        const UNCLOSED: &str = "a bracket is never closed; the file may be truncated";
        ensure!(depth <= DEEPEST_NESTING, "brackets nest deeper than the limit of {DEEPEST_NESTING}");
        match tokens.next().context(UNCLOSED)?.1 {
            ")" => bail!("a closing bracket has no opening one"),
            "(" => {
                let mut terms = Vec::new();
                while tokens.next_if(|&(_, token)| token == ")").is_none() {
                    terms.push(Self::parse(tokens, depth + 1)?);
                }
                Ok(Self::List(terms))
            }
            word => {
                let indices = tokens.next_if(|(_, token)| token.starts_with('['));
                let indices = indices.map(|(_, token)| token[1..].strip_suffix(']').context(UNCLOSED));
                Ok(Self::Atom(word, indices.transpose()?))
            }
        }
    }

    /// An operator and its operands.
    pub fn call(&self) -> Option<(&'a str, &[Self])> {
        let Self::List(terms) = self else { return None };
        let (Self::Atom(operator, None), operands) = terms.split_first()? else { return None };
        Some((operator, operands))
    }

    /// A decimal or a fraction such as `1/3`, as the nearest `f64`.
    pub fn number(&self) -> Option<f64> {
        let Self::Atom(word, None) = self else { return None };
        let decimal = |digits: &str| digits.parse().ok().filter(|number: &f64| number.is_finite());
        match word.split_once('/') {
            Some((above, below)) => Some(decimal(above)? / decimal(below)?),
            None => decimal(word),
        }
    }
}
