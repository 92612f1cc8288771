//! Formats a number as JSON: an integer, a string, or an array of strings.

use std::{hash::BuildHasher, ptr};

use rustc_hash::FxBuildHasher;

use super::{
    digits::decimal,
    number::{self, put},
};
use rtrace_model::{Notation, Scalar};

/// Writes numbers, caching the text of flags, because a program passes the same few repeatedly.
#[derive(Clone, Debug, Default)]
pub struct JsonNumbers([KeptFlags; 32]);

#[derive(Clone, Debug, Default)]
struct KeptFlags {
    /// The address of the static `Flags` table, and the value.
    key: (usize, u64),
    text: Vec<u8>,
}

impl JsonNumbers {
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, value: u64, notation: Notation) {
        let Notation::Flags(flags) = notation else {
            return number_value(out, value, notation);
        };
        let key = (ptr::from_ref(flags).addr(), value);
        let kept = &mut self.0[FxBuildHasher.hash_one(key) as usize % self.0.len()];
        if kept.key != key {
            kept.key = key;
            kept.text.clear();
            number_value(&mut kept.text, value, notation);
        }
        out.extend_from_slice(&kept.text);
    }
}

#[inline]
fn number_value(out: &mut Vec<u8>, value: u64, notation: Notation) {
    match notation.scalar() {
        // The rare number above `i64::MAX` keeps its bits, and so reads as negative.
        Scalar::Integer => decimal(out, value as i64),
        Scalar::Words => {
            put(out, "[\"");
            let start = out.len();
            match notation {
                Notation::Flags(flags) => _ = number::flag_words(out, value, flags, ("\",\"", "")),
                _ => number::signals(out, value, "\",\"", 0),
            }
            if out.len() == start {
                out[start - 1] = b']'
            } else {
                put(out, "\"]")
            }
        }
        Scalar::Word | Scalar::Text => {
            out.push(b'"');
            number::word(out, value, notation);
            out.push(b'"');
        }
    }
}
