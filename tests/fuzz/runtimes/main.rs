//! The readers of Python's, HotSpot's, V8's and Go's memory, on real programs whose memory is
//! corrupted as it is read. `RTRACE_FUZZ_PROGRAMS` has a line of shell for each program.
//!
//! An input is a byte that picks the program, a byte that picks the reader, and the changes.

#![no_main]
#![cfg(target_arch = "x86_64")]

mod corruption;
mod readers;
mod specimen;

use std::{cell::RefCell, env};

use self::{readers::Readers, specimen::Specimen};

type Reader = fn(&mut Readers, &Specimen) -> usize;

const READERS: [(&str, Reader); 4] = [
    ("frames", Readers::frames),
    ("waiting tasks", Readers::waiting_tasks),
    ("locks", |_, specimen| readers::locks(specimen)),
    ("current tasks", |_, specimen| {
        readers::current_tasks(specimen)
    }),
];

/// A program, with the readers that find something in it.
struct Case(Specimen, Readers, Vec<Reader>);

thread_local!(static CASES: RefCell<Vec<Case>> = RefCell::default());

fn case(specimen: Specimen) -> Case {
    let (line, mut readers, mut useful) = (&specimen.line, Readers::new(), Vec::new());
    println!("{line}");
    for (name, reader) in READERS {
        let count = reader(&mut readers, &specimen);
        if count != 0 {
            println!("  {count} {name}");
            useful.push(reader);
        }
    }
    assert!(!useful.is_empty(), "no reader finds anything in {line}");
    Case(specimen, readers, useful)
}

libfuzzer_sys::fuzz_target!(
    init: {
        let programs = env::var("RTRACE_FUZZ_PROGRAMS").expect("`cargo xtask fuzz` sets this");
        CASES.set(Specimen::start_all(&programs).into_iter().map(case).collect());
    },
    |input: &[u8]| {
        let &[program, reader, ref changes @ ..] = input else {
            return;
        };
        CASES.with_borrow_mut(|cases| {
            let program = usize::from(program) % cases.len();
            let Case(specimen, readers, useful) = &mut cases[program];
            let reader = useful[usize::from(reader) % useful.len()];
            corruption::with(changes, || _ = reader(readers, specimen));
        });
    }
);
