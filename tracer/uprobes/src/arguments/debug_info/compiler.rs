//! Which compiler made a function, which decides how far its debug information can be trusted.

use gimli::{AttributeValue, constants as dw};

use super::entry::Entry;

#[derive(Clone, Copy, PartialEq)]
pub enum Compiler {
    Gcc {
        /// False with `-fno-var-tracking`, which gives each variable the one place where it is
        /// most of the time.
        tracks_variables: bool,
    },
    /// Clang or rustc.
    Llvm {
        /// From LLVM 15, a function that lost a parameter or its result is marked `DW_CC_nocall`.
        marks_changed_functions: bool,
    },
    Go {
        /// False before Go 1.17, which passes everything on the stack.
        uses_registers: bool,
    },
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// C, C++ or Objective-C, which follow the platform's ABI.
    C,
    Rust,
    Assembly,
    Other,
}

/// The compiler and the language of the unit that `entry` is in.
pub fn of(entry: &Entry<'_>) -> Option<(Compiler, Language)> {
    let root = entry.root()?;
    let producer = root.text(dw::DW_AT_producer).unwrap_or_default();
    let version_after = |words: &str| {
        let (_, rest) = producer.split_once(words)?;
        rest.split('.').next()?.parse::<u32>().ok()
    };
    let compiler = if producer.starts_with("GNU ") {
        Compiler::Gcc {
            tracks_variables: !producer.split(' ').any(|it| it == "-fno-var-tracking"),
        }
    } else if producer.contains("clang") {
        Compiler::Llvm {
            marks_changed_functions: version_after("clang version ") >= Some(15)
                || version_after("rustc version 1.") >= Some(65),
        }
    } else if producer.starts_with("Go cmd/compile") {
        Compiler::Go {
            uses_registers: producer.contains("regabi"),
        }
    } else {
        Compiler::Other
    };
    let Some(AttributeValue::Language(language)) = root.attribute(dw::DW_AT_language) else {
        return None;
    };
    let language = match language {
        dw::DW_LANG_C89
        | dw::DW_LANG_C
        | dw::DW_LANG_C99
        | dw::DW_LANG_C11
        | dw::DW_LANG_C17
        | dw::DW_LANG_C_plus_plus
        | dw::DW_LANG_C_plus_plus_03
        | dw::DW_LANG_C_plus_plus_11
        | dw::DW_LANG_C_plus_plus_14
        | dw::DW_LANG_C_plus_plus_17
        | dw::DW_LANG_C_plus_plus_20
        | dw::DW_LANG_ObjC
        | dw::DW_LANG_ObjC_plus_plus => Language::C,
        dw::DW_LANG_Rust => Language::Rust,
        dw::DW_LANG_Mips_Assembler => Language::Assembly,
        _ => Language::Other,
    };
    Some((compiler, language))
}
