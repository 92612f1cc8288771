//! A flame graph's colours: a hue for each kind of code, and the legend that names them.

use std::{collections::BTreeSet, fmt::Write, hash::BuildHasher};

use inferno::flamegraph::color::{Color, PaletteMap};
use rustc_hash::FxBuildHasher;

use rtrace_model::{CodeKind, Frame};

/// The colour of a box that is not a function, such as a thread's name.
const NEUTRAL: Color = Color::new(200, 200, 200);
/// The legend's position (above the title) and the width of each entry, in pixels.
const LEFT: usize = 10;
const TOP: usize = 2;
const ENTRY_WIDTH: usize = 72;

#[derive(Default)]
pub struct FlamePalette {
    pub colors: PaletteMap,
    kinds: BTreeSet<CodeKind>,
}

impl FlamePalette {
    /// Assigns a colour to a function, and returns the name to draw it under.
    ///
    /// inferno looks up colours by name, and does not display the four suffixes added here. They
    /// let functions with the same name but different kinds of code have different colours.
    pub fn paint(&mut self, name: String, frame: &Frame) -> String {
        let kind = frame.code_kind();
        let name = name
            + match kind {
                CodeKind::Kernel => "_[k]",
                CodeKind::Language(_) => "_[w]",
                CodeKind::Jit => "_[j]",
                CodeKind::Native if frame.inlined => "_[i]",
                CodeKind::Native => "",
            };
        // Vary the shade a little, so that the edges between adjacent boxes are visible.
        let shade = (FxBuildHasher.hash_one(&name) % 32) as u8;
        let paler = if frame.is_folded() { 40 } else { 0 };
        let Color { r, g, b } = hue(kind);
        let color = Color::from([r, g, b].map(|part| part.saturating_add(shade + paler)));
        self.colors.insert(&name, color);
        self.kinds.insert(kind);
        name
    }

    pub fn leave_neutral(&mut self, name: &str) {
        if self.colors.get(name).is_none() {
            self.colors.insert(name, NEUTRAL);
        }
    }

    /// The legend as SVG markup, with an entry for each kind of code that was painted.
    pub fn legend(&self) -> String {
        let mut svg = String::from("<g id=\"legend\">");
        for (index, &kind) in self.kinds.iter().enumerate() {
            let (x, Color { r, g, b }) = (LEFT + index * ENTRY_WIDTH, hue(kind));
            _ = write!(
                svg,
                "<rect x=\"{x}\" y=\"{TOP}\" width=\"10\" height=\"10\" fill=\"rgb({r},{g},{b})\"/>\
                 <text x=\"{}\" y=\"{}\">{}</text>",
                x + 14,
                TOP + 9,
                kind.title(),
            );
        }
        svg + "</g>"
    }
}

fn hue(kind: CodeKind) -> Color {
    match kind {
        CodeKind::Language(language) => Color::from(language.facts().color),
        CodeKind::Jit => Color::new(185, 135, 220),
        CodeKind::Native => Color::new(223, 105, 90),
        CodeKind::Kernel => Color::new(223, 175, 45),
    }
}
