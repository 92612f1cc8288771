//! Parses and evaluates the C expressions in a tracepoint's `print fmt`, which is where the names
//! of its flags and enum values are defined.

use std::{iter::Peekable, sync::LazyLock, vec};

use regex_lite::Regex;

/// The maximum nesting of an expression. The kernel's GFP flag masks nest about twenty deep.
const MAX_DEPTH: usize = 200;

/// C's binary operators, from the lowest precedence to the highest.
const OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Gives the value of a hit's integer field, by its index.
pub type FieldValues<'a> = &'a dyn Fn(usize) -> Option<i64>;
pub const NO_FIELDS: FieldValues<'static> = &|_| None;

#[derive(Debug)]
pub enum Expression {
    Number(i64),
    Text(String),
    /// `REC->name`, as the index of that field.
    Field(usize),
    Binary(&'static str, Box<[Self; 2]>),
    Choice(Box<[Self; 3]>),
    /// The value, the separator and the names of a `__print_flags`. With no separator, a
    /// `__print_symbolic`.
    Names(Box<Self>, Option<String>, Vec<(i64, String)>),
}

pub fn tokens(text: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(\\.|[^"\\])*"|\w+|->|<<|>>|[<>=!]=|&&|\|\||\S"#)
            .expect("it is a valid pattern")
    });
    TOKEN.find_iter(text).map(|token| token.as_str()).collect()
}

/// Splits `tokens` at the commas that are outside parentheses and braces.
pub fn arguments<'a>(tokens: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    let mut depth = 0_i32;
    tokens.split(move |token| {
        depth += i32::from(matches!(*token, "(" | "{")) - i32::from(matches!(*token, ")" | "}"));
        depth == 0 && *token == ","
    })
}

impl Expression {
    /// `fields` has the names of the tracepoint's fields. Returns `None` if the expression uses
    /// syntax that this parser does not support.
    pub fn parse(tokens: &[&str], fields: &[&str]) -> Option<Self> {
        let mut parser = Parser {
            fields,
            tokens: without_casts(tokens).into_iter().peekable(),
            depth: 0,
        };
        parser.choice().filter(|_| parser.tokens.next().is_none())
    }

    fn binary(operator: &'static str, left: Self, right: Self) -> Self {
        let whole = Self::Binary(operator, Box::new([left, right]));
        whole.number(NO_FIELDS).map_or(whole, Self::Number)
    }

    /// Evaluates the expression as an integer.
    pub fn number(&self, field: FieldValues<'_>) -> Option<i64> {
        let (operator, left, right) = match self {
            Self::Number(number) => return Some(*number),
            Self::Field(index) => return field(*index),
            Self::Choice(parts) => {
                return parts[if parts[0].number(field)? == 0 { 2 } else { 1 }].number(field);
            }
            Self::Text(_) | Self::Names(..) => return None,
            Self::Binary(operator, sides) => {
                (*operator, sides[0].number(field)?, sides[1].number(field)?)
            }
        };
        Some(match operator {
            "||" => (left != 0 || right != 0).into(),
            "&&" => (left != 0 && right != 0).into(),
            "|" => left | right,
            "^" => left ^ right,
            "&" => left & right,
            "==" => (left == right).into(),
            "!=" => (left != right).into(),
            "<" => (left < right).into(),
            ">" => (left > right).into(),
            "<=" => (left <= right).into(),
            ">=" => (left >= right).into(),
            "<<" => left.checked_shl(right.try_into().ok()?)?,
            ">>" => left
                .cast_unsigned()
                .checked_shr(right.try_into().ok()?)?
                .cast_signed(),
            "+" => left.wrapping_add(right),
            "-" => left.wrapping_sub(right),
            "*" => left.wrapping_mul(right),
            "/" => left.checked_div(right)?,
            _ => left.checked_rem(right)?,
        })
    }

    /// Appends the text that the kernel would print. Returns `None` if the expression is not a
    /// string, or if `__print_symbolic` has no name for the value.
    pub fn write(&self, out: &mut Vec<u8>, field: FieldValues<'_>) -> Option<()> {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Choice(parts) => {
                parts[if parts[0].number(field)? == 0 { 2 } else { 1 }].write(out, field)?
            }
            Self::Names(value, None, names) => {
                let value = value.number(field)?;
                out.extend_from_slice(names.iter().find(|name| name.0 == value)?.1.as_bytes());
            }
            Self::Names(value, Some(between), names) => {
                let (mut left, mut before) = (value.number(field)?, "");
                for (mask, name) in names.iter().filter(|(mask, _)| *mask != 0) {
                    if left & mask == *mask {
                        out.extend([before, name].iter().flat_map(|text| text.bytes()));
                        (left, before) = (left & !mask, between);
                    }
                }
                if left != 0 {
                    out.extend(format!("{before}{left:#x}").bytes());
                }
            }
            Self::Number(_) | Self::Field(_) | Self::Binary(..) => return None,
        }
        Some(())
    }
}

/// Removes casts, recognised as identifiers and `*` in parentheses, followed by the start of a
/// value.
fn without_casts<'a>(mut rest: &[&'a str]) -> Vec<&'a str> {
    let is_word =
        |token: &str| token.starts_with(|first: char| first.is_alphabetic() || first == '_');
    let mut kept: Vec<&str> = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let words = after
            .iter()
            .take(8)
            .take_while(|token| is_word(token) || **token == "*")
            .count();
        let starts_value = |token: &&str| {
            !OPERATORS.concat().contains(token) && !matches!(*token, ")" | "," | "}" | "?" | ":")
                || *token == "-"
        };
        let is_cast = first == "("
            && words > 0
            && after.get(words) == Some(&")")
            && after.get(words + 1).is_some_and(starts_value)
            && !kept.last().is_some_and(|last| is_word(last));
        if is_cast {
            rest = &after[words + 1..];
        } else {
            kept.push(first);
            rest = after;
        }
    }
    kept
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    fields: &'a [&'a str],
    /// The current nesting. Limiting it also limits the tree's depth, and so any recursion over the
    /// tree.
    depth: usize,
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.tokens.next_if_eq(&token).map(drop)
    }

    fn deeper(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        (self.depth < MAX_DEPTH).then_some(())?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn choice(&mut self) -> Option<Expression> {
        let first = self.deeper(Self::value)?;
        let condition = self.operations(first, 0)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let chosen = self.deeper(Self::choice)?;
        self.take(":")?;
        Some(Expression::Choice(Box::new([
            condition,
            chosen,
            self.deeper(Self::choice)?,
        ])))
    }

    /// Parses the binary operations that follow `left`, by precedence climbing from level
    /// `loosest`.
    fn operations(&mut self, left: Expression, loosest: usize) -> Option<Expression> {
        let next = self.tokens.peek().copied().unwrap_or_default();
        let found = OPERATORS
            .iter()
            .enumerate()
            .skip(loosest)
            .find_map(|(level, all)| Some((level, *all.iter().find(|it| **it == next)?)));
        let Some((level, operator)) = found else {
            return Some(left);
        };
        self.tokens.next();
        self.deeper(|parser| {
            let right = parser.value()?;
            let right = parser.operations(right, level + 1)?;
            parser.operations(Expression::binary(operator, left, right), loosest)
        })
    }

    fn value(&mut self) -> Option<Expression> {
        let token = self.tokens.next()?;
        match token {
            "(" => self.choice().filter(|_| self.take(")").is_some()),
            "-" | "~" | "!" => {
                let (operator, left) = match token {
                    "-" => ("-", 0),
                    "~" => ("^", -1),
                    _ => ("==", 0),
                };
                Some(Expression::binary(
                    operator,
                    Expression::Number(left),
                    self.deeper(Self::value)?,
                ))
            }
            "REC" => {
                let name = self.take("->").and_then(|()| self.tokens.next())?;
                let index = self.fields.iter().position(|field| *field == name)?;
                Some(Expression::Field(index))
            }
            "__print_flags" | "__print_flags_u64" => self.names(true),
            "__print_symbolic" | "__print_symbolic_u64" => self.names(false),
            _ if token.starts_with('"') => Some(Expression::Text(token.trim_matches('"').into())),
            _ => literal(token).map(Expression::Number),
        }
    }

    fn text(&mut self) -> Option<String> {
        let mut text = None::<String>;
        while let Some(part) = self.tokens.next_if(|token| token.starts_with('"')) {
            *text.get_or_insert_default() += part.trim_matches('"');
        }
        text
    }

    fn names(&mut self, is_flags: bool) -> Option<Expression> {
        self.take("(")?;
        let value = self.choice()?;
        let between = if is_flags {
            Some(self.take(",").and_then(|()| self.text())?)
        } else {
            None
        };
        let mut names = Vec::new();
        while self.take(",").and_then(|()| self.take("{")).is_some() {
            let key = self.choice().and_then(|key| key.number(NO_FIELDS));
            names.extend(key.zip(self.take(",").and_then(|()| self.text())));
            // Skip to the end of the entry, so that an unsupported one does not lose the others.
            self.tokens.find(|token| *token == "}")?;
        }
        self.take(")")?;
        Some(Expression::Names(value.into(), between, names))
    }
}

fn literal(token: &str) -> Option<i64> {
    let digits = token.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix)
        .ok()
        .map(u64::cast_signed)
}
