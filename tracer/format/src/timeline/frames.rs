//! The lines of a stack in the timeline, where repeated frames and those of frameworks are folded.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    libraries::Origin,
    phrases::{without_parameters, write_list},
    rows::width,
};
use crate::{
    stack::{explain, frame_line, function, source},
    value::{digits, number::put},
};
use rtrace_model::{Frame, Stack, StackId};

const INDENT: &str = "      ";
/// Folding fewer frames would save at most one line.
const FEWEST_FOLDED: usize = 3;
/// This many of the innermost frames, below the kernel's, are shown even if they are a library's.
const INNERMOST: usize = 3;
const MOST_NAMES: usize = 3;
/// The bytes that the cache may take.
const ROOM: usize = 2 << 20;

/// A cache of recently rendered stacks, since most stacks repeat.
#[derive(Default)]
pub struct StackTexts {
    folds: bool,
    width: Option<usize>,
    texts: FxHashMap<StackId, Vec<u8>>,
    bytes: usize,
}

impl StackTexts {
    pub fn new(folds: bool, width: Option<usize>) -> Self {
        Self {
            folds,
            width,
            ..Self::default()
        }
    }

    /// Appends the lines of the frames. If the stack is truncated, a last line says why.
    pub fn write(&mut self, out: &mut Vec<u8>, stack: &Stack) {
        if let Some(text) = self.texts.get(&stack.id()) {
            return out.extend_from_slice(text);
        }
        if self.bytes > ROOM {
            *self = Self::new(self.folds, self.width);
        }
        let start = out.len();
        self.render(out, stack.frames());
        explain(out, INDENT, stack);
        self.bytes += out.len() - start + size_of::<(StackId, Vec<u8>)>();
        self.texts.insert(stack.id(), out[start..].to_vec());
    }

    fn render(&self, out: &mut Vec<u8>, mut frames: &[Arc<Frame>]) {
        let folds = match self.folds {
            true => folds(frames),
            false => vec![false; frames.len()],
        };
        for run in folds.chunk_by(bool::eq) {
            let part;
            (part, frames) = frames.split_at(run.len());
            if !run[0] || run.len() < FEWEST_FOLDED {
                part.iter().for_each(|frame| self.frame(out, frame));
            } else {
                self.folded(out, part);
            }
        }
    }

    /// Appends a frame. To fit a terminal it loses the folders of its source file, outermost first.
    fn frame(&self, out: &mut Vec<u8>, frame: &Frame) {
        let start = out.len();
        frame_line(out, frame);
        let excess = |out: &[u8]| {
            (width(&out[start..]) - 1).saturating_sub(self.width.unwrap_or(usize::MAX))
        };
        if excess(out) == 0 {
            return;
        }
        let mut shorter = frame.clone();
        // The source file says which language it is.
        shorter
            .module
            .take_if(|_| frame.language.is_some() && frame.symbol.is_some());
        shorter.symbol = frame
            .symbol
            .as_deref()
            .map(|it| without_parameters(it).into());
        out.truncate(start);
        frame_line(out, &shorter);
        let (excess, file) = (excess(out), frame.file.as_deref().unwrap_or_default());
        let mut slashes = file.match_indices('/').map(|(index, _)| index);
        let cut = slashes.find(|it| *it > excess).or(file.rfind('/'));
        if let Some(cut @ 2..) = cut.filter(|_| excess > 0) {
            shorter.file = Some(file[cut..].into());
            out.truncate(start);
            function(out, &shorter);
            put(out, " …");
            source(out, &shorter);
            out.push(b'\n');
        }
    }

    /// Appends a line such as `… 31 frames in starlette and uvicorn`, or for recursion
    /// `… 580 more frames of even and odd`.
    fn folded(&self, out: &mut Vec<u8>, frames: &[Arc<Frame>]) {
        let libraries = frames.iter().map(|it| Origin::of(it).library());
        let (words, names) = match libraries.collect::<Option<Vec<_>>>() {
            Some(names) => (
                " frames in ",
                Vec::from_iter(names.into_iter().map(str::to_owned)),
            ),
            None => {
                let name = |it: &Arc<Frame>| match Origin::of(it).library() {
                    Some(library) => library.to_owned(),
                    None => without_parameters(&it.label().to_string()).to_owned(),
                };
                (" more frames of ", frames.iter().map(name).collect())
            }
        };
        let mut seen = FxHashSet::default();
        let names = Vec::from_iter(names.iter().filter(|it| seen.insert(*it)));
        let start = out.len();
        for most in (1..=MOST_NAMES).rev() {
            out.truncate(start);
            out.extend([INDENT, "… "].concat().bytes());
            digits::decimal(out, frames.len());
            put(out, words);
            write_list(out, &names, most);
            if self.width.is_none_or(|it| width(&out[start..]) <= it) {
                break;
            }
        }
        out.push(b'\n');
    }
}

/// Which of `frames` may be left out. Each place in the program's own code is shown at least once,
/// with the library function that it called.
fn folds(frames: &[Arc<Frame>]) -> Vec<bool> {
    let origins = Vec::from_iter(frames.iter().map(|it| Origin::of(it)));
    let innermost = frames.iter().take_while(|it| it.kernel).count() + INNERMOST;
    // A script's top level often only starts an installed program.
    let is_program = |(frame, origin): (&Arc<Frame>, &Origin)| {
        *origin == Origin::Own && frame.symbol.as_deref() != Some("<module>")
    };
    // If the whole program is installed, the innermost frames of its packages stand for its own.
    let mut stand_ins = match frames.iter().zip(&origins).any(is_program) {
        true => 0,
        false => INNERMOST,
    };
    let mut seen = FxHashSet::default();
    let mut folds = Vec::with_capacity(frames.len());
    for (index, (frame, origin)) in frames.iter().zip(&origins).enumerate() {
        // A virtual machine may run one line from several addresses.
        let address = frame.line.is_none().then_some(frame.addr);
        let is_new = seen.insert((&frame.symbol, &frame.file, frame.line, address));
        let is_stand_in = is_new && stand_ins > 0 && matches!(origin, Origin::Package(_));
        stand_ins -= usize::from(is_stand_in);
        let is_kept = index < innermost || is_stand_in;
        let is_entry = origins.get(index + 1) == Some(&Origin::Own);
        let is_foreign = match origin {
            Origin::Startup => {
                folds.last() == Some(&true) && origins[index - 1].library().is_some()
            }
            _ => origin.library().is_some() && !is_entry,
        };
        folds.push(!is_new || is_foreign && !is_kept);
    }
    folds
}
