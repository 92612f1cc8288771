//! Puts Python's frames among the native ones, and leaves out the interpreter's own.
//!
//! Each call of the interpreter from C runs a group of Python frames. From 3.10 on it keeps
//! something of that group on the native stack, so the place is known even in a stripped binary.

use std::{ops::Range, rc::Rc, sync::Arc};

use rtrace_ebpf::runtimes::python::UNANCHORED;

use super::frames::PythonStack;
use crate::{intern::Interner, site::Site};
use rtrace_model::{Frame, Module, Truncation};

type Step = (u64, Rc<Site>);

fn is_interpreter(module: &Module) -> bool {
    let name = &module.name;
    name.starts_with("libpython") || name.starts_with("python") && !name.contains(".so")
}

pub fn is_evaluating(site: &Site) -> bool {
    let symbol = function(site).symbol.as_deref().unwrap_or_default();
    symbol.starts_with("_PyEval_EvalFrameDefault") || symbol == "PyEval_EvalFrameEx"
}

fn function(site: &Site) -> &Frame {
    &site.frames[site.frames.len() - 1]
}

/// `cut` is that of the native stack. Returns that of the whole.
pub fn splice(
    native: &mut Interner,
    python: &PythonStack,
    cut: Option<Truncation>,
    shows_all: bool,
) -> Option<Truncation> {
    let groups = Vec::from_iter(python.frames.split_inclusive(|(_, anchor)| *anchor != 0));
    let spans = Vec::from_iter(
        native
            .stack_pointers
            .windows(2)
            .map(|pair| (pair[0].0, pair[0].1..pair[1].1)),
    );
    let steps = std::mem::take(&mut native.steps);
    let is_whole = cut.is_none() && python.cut().is_none();
    let anchors = groups.iter().map(|group| group[group.len() - 1].1);
    let hosts = match anchors.clone().next() {
        Some(UNANCHORED) => by_name(&steps, &spans, groups.len(), is_whole),
        _ => by_anchor(anchors, &spans),
    };
    // A group with no place follows the one before it; in a stack that is cut, it is beyond the cut.
    let first_own = steps
        .iter()
        .position(|(_, site)| function(site).module.as_deref().is_some_and(is_interpreter));
    let otherwise = hosts
        .last()
        .copied()
        .or(first_own)
        .filter(|_| cut.is_none())
        .unwrap_or(steps.len());
    let places = hosts.iter().copied().chain(std::iter::repeat(otherwise));
    let mut groups = places.zip(groups).peekable();

    // A program that has the interpreter built in keeps its own frames.
    let binary = hosts
        .first()
        .and_then(|&host| function(&steps[host].1).module.clone());
    let is_plumbing = |frame: &Frame| {
        let is_named_so = |name: &str| name.starts_with("Py") || name.starts_with("_Py");
        frame.module.as_ref().is_some_and(|module| {
            is_interpreter(module)
                || binary.as_ref().is_some_and(|it| Arc::ptr_eq(it, module))
                    && frame.symbol.as_deref().is_some_and(is_named_so)
        })
    };
    let hides = !shows_all && python.frames.iter().any(|(site, _)| site.is_some());
    for index in 0..=steps.len() {
        while let Some((_, group)) = groups.next_if(|(place, _)| *place <= index) {
            native.steps.extend(
                group
                    .iter()
                    .filter_map(|(site, _)| Some((0, site.clone()?))),
            );
        }
        if groups.peek().is_none() && python.cut().is_some() {
            return python.cut();
        }
        // The thread's first frame stays, to show that the stack is whole.
        let is_first = index + 1 == steps.len() && cut.is_none();
        native.steps.extend(
            steps
                .get(index)
                .filter(|(_, site)| is_first || !hides || !is_plumbing(function(site)))
                .cloned(),
        );
    }
    cut
}

/// The steps that run the groups, as far as they are found.
fn by_anchor(anchors: impl Iterator<Item = u64>, spans: &[(usize, Range<u64>)]) -> Vec<usize> {
    let mut spans = spans.iter();
    anchors
        .map_while(|anchor| Some(spans.find(|(_, span)| span.contains(&anchor))?.0))
        .collect()
}

/// For 3.9, where each call of `_PyEval_EvalFrameDefault` runs one frame.
fn by_name(
    steps: &[Step],
    spans: &[(usize, Range<u64>)],
    count: usize,
    is_whole: bool,
) -> Vec<usize> {
    let size = |span: &Range<u64>| span.end.wrapping_sub(span.start);
    let named = spans
        .iter()
        .rfind(|(index, _)| is_evaluating(&steps[*index].1));
    // Stripped, its cold part has no name, but the same size of frame.
    let is_cold_part = |site: &Site, span| {
        named.is_some_and(|(index, usual)| {
            let (frame, known) = (function(site), function(&steps[*index].1));
            frame.symbol.is_none() && size(span) == size(usual) && frame.module == known.module
        })
    };
    let hosts = spans.iter().filter(|(index, span)| {
        is_evaluating(&steps[*index].1) || is_cold_part(&steps[*index].1, span)
    });
    let mut hosts = Vec::from_iter(hosts.map(|(index, _)| *index));
    // The innermost may not have begun its frame yet, or have ended it.
    hosts.drain(..usize::from(is_whole && hosts.len() > count));
    hosts.truncate(count);
    hosts
}
