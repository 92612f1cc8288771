//! The arguments of a static probe. Its note has each as a size, an `@` and an operand, in the
//! syntax in which the compiler wrote it for the assembler.

use rtrace_ebpf::uprobe::{ValueSource, addressing, source};

use super::values::Value;
use crate::{
    registers::{self, RegisterPart},
    sites::Machine,
};
use rtrace_model::ValueType;
use rtrace_stacks::elf::SymbolValue;

/// `sys/sdt.h` allows 12.
const MOST_ARGUMENTS: usize = 32;

pub struct Operands<'a> {
    pub machine: Machine,
    /// The link-time address of the probe.
    pub probed: u64,
    /// Looks up a symbol. `None` unless exactly one has that name.
    pub symbol: &'a dyn Fn(&str) -> Option<SymbolValue>,
}

/// The terms of an address or a number.
#[derive(Default)]
struct Sum {
    number: i64,
    /// `number` includes a link-time address.
    has_address: bool,
    base: Option<u32>,
    /// A register and its factor.
    index: Option<(u32, u16)>,
    addressing: u8,
}

impl Operands<'_> {
    /// The values of the arguments in a note's text.
    pub fn parse(&self, text: &str) -> Vec<Value> {
        // An operand can contain spaces, so only a size begins the next argument.
        let mut arguments = Vec::<String>::new();
        for word in text.split_whitespace() {
            match arguments.last_mut() {
                Some(last) if split_size(last).is_some() && split_size(word).is_none() => {
                    *last += " ";
                    *last += word;
                }
                _ => arguments.push(word.into()),
            }
        }
        let is_att = text.contains(['%', '$']);
        let value = |text: &String| self.argument(text, is_att).unwrap_or_else(Value::unknown);
        arguments.iter().take(MOST_ARGUMENTS).map(value).collect()
    }

    fn argument(&self, text: &str, is_att: bool) -> Option<Value> {
        let (size, operand) = split_size(text)?;
        // A size that ends in `f` is that of a float, and is not parsed.
        let size: i8 = size.parse().ok()?;
        let mut width = Some(size.unsigned_abs()).filter(|it| matches!(it, 1 | 2 | 4 | 8))?;
        let in_memory = |sum| ValueSource {
            source: source::MEMORY,
            width: size.unsigned_abs(),
            ..self.source(sum)
        };
        let source = if let Some(part) = self.register(operand) {
            width = width.min(part.bytes);
            part.source()
        } else if self.machine == Machine::Arm64 {
            match operand.strip_prefix('[') {
                Some(inside) => in_memory(self.arm64_address(inside.strip_suffix(']')?)?),
                None if matches!(operand, "xzr" | "wzr") => registers::constant(0),
                None => self.source(self.sum(operand.trim_start_matches('#'))?),
            }
        } else if let Some(value) = ["$", "OFFSET FLAT:", "offset "]
            .iter()
            .find_map(|mark| operand.strip_prefix(mark))
        {
            self.source(self.sum(value)?)
        } else if let Some(number) = number(operand).filter(|_| !is_att) {
            // This is a constant in Intel's syntax and an address in AT&T's, and nothing says which
            // is in use. No address is negative or in the first page.
            (number < 4096).then(|| registers::constant(number))?
        } else {
            in_memory(self.x86_address(operand)?)
        };
        // The note has no types, and any unsigned 8-byte value may be a pointer to a string.
        let kind = match (size, width) {
            (..0, _) => ValueType::Signed(width),
            (_, 8) => ValueType::PerhapsString,
            _ => ValueType::Unsigned(width),
        };
        Some(Value { source, kind })
    }

    fn register(&self, text: &str) -> Option<RegisterPart> {
        let name = text.trim();
        RegisterPart::named(self.machine, name.strip_prefix('%').unwrap_or(name))
    }

    fn whole_register(&self, text: &str) -> Option<u32> {
        Some(self.register(text).filter(|it| it.bytes == 8)?.offset)
    }

    /// AT&T's `%fs:4+name(%base,%index,8)`, or Intel's `DWORD PTR fs:name[base+index*8+4]`. Each
    /// part is optional.
    fn x86_address(&self, text: &str) -> Option<Sum> {
        let text = text
            .split_once(" PTR ")
            .or(text.split_once(" ptr "))
            .map_or(text, |it| it.1);
        let in_thread = text.strip_prefix("%fs:").or(text.strip_prefix("fs:"));
        let text = in_thread.unwrap_or(text);
        // Both become a plain sum: `4+name+base+index*8`.
        let att = text.strip_suffix(')').and_then(|it| it.rsplit_once('('));
        let terms = match att.filter(|(_, inside)| inside.contains('%')) {
            Some((displacement, inside)) => match Vec::from_iter(inside.split(','))[..] {
                [base] => format!("{displacement}+{base}"),
                [base, index] => format!("{displacement}+{base}+{index}*1"),
                [base, index, scale] => format!("{displacement}+{base}+{index}*{scale}"),
                _ => return None,
            },
            None => text.replace('[', "+"),
        };
        // In AT&T's syntax a name without `%` is a symbol, even if it is `si` or `ax`.
        let has_bare_registers = text.contains('[');
        let mut sum = self.sum_with(&terms.replace(']', ""), has_bare_registers)?;
        if in_thread.is_some() {
            sum.addressing |= addressing::THREAD_LOCAL;
        }
        Some(sum)
    }

    /// What is between the brackets of `[x0]`, `[sp, 16]`, `[x0, #:lo12:name+4]`, `[x0, x1, lsl 3]`
    /// or `[x0, w1, sxtw 2]`.
    fn arm64_address(&self, inside: &str) -> Option<Sum> {
        let mut parts = inside
            .split(',')
            .map(|it| it.trim().trim_start_matches('#'));
        let base = Some(self.whole_register(parts.next()?)?);
        let (offset, extension) = (parts.next().unwrap_or("0"), parts.next());
        parts.next().is_none().then_some(())?;
        if let Some(index) = self.register(offset) {
            let extension = extension.unwrap_or("lsl");
            let (operation, amount) = extension.split_once(' ').unwrap_or((extension, "0"));
            let shift = number(amount.trim_start_matches('#')).filter(|it| (0..=4).contains(it))?;
            return Some(Sum {
                base,
                index: Some((index.offset, 1 << shift)),
                addressing: match (operation, index.bytes) {
                    ("lsl" | "sxtx", 8) => 0,
                    ("uxtw", 4) => addressing::UNSIGNED_INDEX,
                    ("sxtw", 4) => addressing::SIGNED_INDEX,
                    _ => return None,
                },
                ..Sum::default()
            });
        }
        let number = match offset.strip_prefix(":lo12:") {
            // A file is loaded at a multiple of the page size, so these bits are as linked.
            Some(address) => self.sum(address)?.number & 0xfff,
            None => number(offset)?,
        };
        extension.is_none().then(|| Sum {
            base,
            number,
            ..Sum::default()
        })
    }

    fn sum(&self, text: &str) -> Option<Sum> {
        self.sum_with(text, false)
    }

    /// Parses numbers, a symbol and x86 registers, joined by `+` and `-`.
    fn sum_with(&self, text: &str, has_bare_registers: bool) -> Option<Sum> {
        let (mut sum, mut is_relative) = (Sum::default(), false);
        // Parentheses only enclose a whole sum or a name, and are never subtracted.
        (!text.is_empty() && !text.contains("-(")).then_some(())?;
        let terms = text.replace([' ', '(', ')'], "").replace('-', "+-");
        let is_register = |term: &str| has_bare_registers || term.starts_with('%');
        for term in terms.split('+').filter(|it| !it.is_empty()) {
            if let Some(number) = number(term) {
                sum.number = sum.number.wrapping_add(number);
            } else if let Some((left, right)) = term.split_once('*') {
                let (register, scale) = match number(left) {
                    Some(scale) => (right, scale),
                    None => (left, number(right)?),
                };
                let index = (self.whole_register(register)?, scale.try_into().ok()?);
                sum.index.replace(index).is_none().then_some(())?;
            } else if is_register(term) && term.trim_start_matches('%') == "rip" {
                is_relative = true;
            } else if is_register(term) && self.register(term).is_some() {
                let register = self.whole_register(term)?;
                match sum.base {
                    None => sum.base = Some(register),
                    Some(_) => sum.index.replace((register, 1)).is_none().then_some(())?,
                }
            } else {
                let (name, relocation) = term.split_once('@').unwrap_or((term, ""));
                let number = match ((self.symbol)(name)?, &*relocation.to_lowercase()) {
                    (SymbolValue::Address(address), "") if !sum.has_address => {
                        sum.has_address = true;
                        address.cast_signed()
                    }
                    (SymbolValue::ThreadLocal(offset), "tpoff" | "dtpoff") => offset,
                    _ => return None,
                };
                sum.number = sum.number.wrapping_add(number);
            }
        }
        // `name(%rip)` is just the address of `name`. A plain number there has no meaning in a note.
        (sum.has_address || !is_relative).then_some(sum)
    }

    fn source(&self, sum: Sum) -> ValueSource {
        let mut source = match (sum.base, sum.has_address) {
            (None, true) => {
                registers::address(self.machine, sum.number.cast_unsigned(), self.probed)
            }
            // Only code that runs at its link-time address adds a register to a symbol.
            (base, _) => ValueSource {
                displacement: sum.number,
                register: base.unwrap_or(0),
                source: source::REGISTER,
                addressing: if base.is_none() {
                    addressing::NO_BASE
                } else {
                    0
                },
                ..ValueSource::default()
            },
        };
        (source.index, source.scale) = sum.index.unwrap_or_default();
        source.addressing |= sum.addressing;
        source
    }
}

/// Splits `-4@%eax` or `8f@%xmm0` at the `@`.
fn split_size(text: &str) -> Option<(&str, &str)> {
    let is_size = |size: &str| size.trim_end_matches('f').parse::<i16>().is_ok();
    text.split_once('@').filter(|(size, _)| is_size(size))
}

fn number(text: &str) -> Option<i64> {
    let (is_negative, digits) = text
        .strip_prefix('-')
        .map_or((false, text), |it| (true, it));
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        None => digits.parse(),
    };
    let magnitude = magnitude.ok()?.cast_signed();
    Some(if is_negative {
        magnitude.wrapping_neg()
    } else {
        magnitude
    })
}
