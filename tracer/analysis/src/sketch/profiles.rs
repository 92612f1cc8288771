//! Made-up profiles, written as folded stacks.

use std::sync::Arc;

use crate::profile::{Measure, Owner, Profile, Weight};
use rtrace_model::{Frame, Module, Stack};

/// Builds a stack from function names, outermost first. The prefix `k:` marks a kernel function,
/// and `i:` an inlined one.
pub fn stack<'a>(names: impl DoubleEndedIterator<Item = &'a str>) -> Stack {
    let frame = |name: &str| {
        let (kernel, inlined) = (name.starts_with("k:"), name.starts_with("i:"));
        let path = if kernel { "[kernel]" } else { "/bin/app" };
        Arc::new(Frame {
            symbol: Some(name[if kernel || inlined { 2 } else { 0 }..].into()),
            module: Some(Arc::new(Module::new(path.into(), vec![0xab; 20]))),
            kernel,
            inlined,
            ..Frame::default()
        })
    };
    Stack::new(names.rev().map(frame), None)
}

pub fn profile(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile::new(Measure::Faults);
    for &(names, value) in stacks {
        let weight = Weight {
            count: value,
            value,
        };
        profile.add_weight(&Owner::named("app"), &stack(names.split(';')), weight);
    }
    profile
}
