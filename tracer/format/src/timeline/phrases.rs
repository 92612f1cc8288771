//! Lists of names, for the lines that stand for many frames or faults.

use crate::value::{digits, escape, number::put};

/// Longer names, such as those of C++ templates, are cut.
const LONGEST_NAME: usize = 48;

/// Appends `a, b and c`, or `a, b and 5 more` if there are over `most` names.
pub fn write_list(out: &mut Vec<u8>, names: &[impl AsRef<[u8]>], most: usize) {
    let shown = names.len().min(most);
    for (index, name) in names[..shown].iter().enumerate() {
        if index > 0 {
            put(
                out,
                if index + 1 == names.len() {
                    " and "
                } else {
                    ", "
                },
            );
        }
        write_name(out, name.as_ref());
    }
    if shown < names.len() {
        put(out, " and ");
        digits::decimal(out, names.len() - shown);
        put(out, " more");
    }
}

pub fn write_name(out: &mut Vec<u8>, name: &[u8]) {
    escape::text(out, &name[..name.len().min(LONGEST_NAME)]);
    put(out, if name.len() > LONGEST_NAME { "…" } else { "" });
}

/// A function's name without its parameters, which C++ symbols have.
pub fn without_parameters(symbol: &str) -> &str {
    let has_parameters = symbol.ends_with(')') || symbol.ends_with(") const");
    let mut depth = 0;
    let opening = symbol.rfind(|it| {
        depth += i32::from(it == ')') - i32::from(it == '(');
        it == '(' && depth == 0
    });
    match opening {
        Some(start @ 1..) if has_parameters => symbol[..start].trim_end(),
        _ => symbol,
    }
}
