//! Tests the frame walk and its readers on arbitrary memory, such as a hostile program could forge.

use std::cell::{Cell, RefCell};

use proptest::{prelude::*, test_runner::RngSeed};
use rtrace_ebpf::{
    record::Header,
    runtimes::python::{
        self, CodePart, FRAME_LIMIT, PART_LIMIT, PythonFrame, PythonHost, PythonProcess,
        PythonRuntime, SEARCH_LIMIT,
    },
};
use zerocopy::{FromZeros, IntoBytes};

use super::{frames::PythonFrames, layout, lines::line_at, splice::splice};
use crate::intern::Interner;
use rtrace_model::Frame;

/// Fake memory in which every address wraps into the same few words, so every linked list is a
/// cycle.
struct CyclicMemory<'a> {
    words: &'a [u64],
    reads: &'a Cell<u32>,
    frames: &'a RefCell<PythonFrames>,
}

impl CyclicMemory<'_> {
    fn bytes(&self, address: u64) -> impl Iterator<Item = u8> {
        let bytes = self.words.as_bytes();
        bytes
            .iter()
            .copied()
            .cycle()
            .skip(address as usize % bytes.len())
    }
}

impl PythonHost for CyclicMemory<'_> {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        self.reads.set(self.reads.get() + 1);
        to.as_mut_bytes()[..len.into()]
            .iter_mut()
            .zip(self.bytes(address))
            .for_each(|(to, byte)| *to = byte);
        true
    }

    fn was_sent(&self, code: u64) -> bool {
        !code.is_multiple_of(3) && self.reads.get() > 200
    }

    fn note_sent(&self, _: u64) {}

    fn send_part(&self, part: &CodePart, address: u64) -> bool {
        assert!(part.len <= PART_LIMIT);
        let body = Vec::from_iter(
            part.as_bytes()
                .iter()
                .copied()
                .chain(self.bytes(address).take(part.len.min(300) as usize)),
        );
        self.frames
            .borrow_mut()
            .add_part(&Header::new_zeroed(), &body);
        true
    }

    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool {
        let header = Header {
            flags: minor,
            ..Header::new_zeroed()
        };
        self.frames
            .borrow_mut()
            .add_frame(&header, frame.as_bytes());
        true
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn any_memory_gives_a_bounded_walk_and_a_bounded_stack(
        minor in 9..=12_u16,
        words in prop::collection::vec(prop_oneof![4 => Just(0x68), 2 => 0..400_u64, 1 => any::<u64>()], 1..50),
        pointers in prop::collection::vec(0..400_u64, 0..8),
    ) {
        let (reads, frames) = (Cell::new(0), RefCell::default());
        let mut process = PythonProcess::new_zeroed();
        process.runtimes[0] = PythonRuntime { interpreters: 0, code_type: 0x68, layout: layout::of_version(minor).unwrap().1 };
        python::walk(CyclicMemory { words: &words, reads: &reads, frames: &frames }, &process, 0x68);
        prop_assert!(reads.get() <= 2 + 4 * (SEARCH_LIMIT + FRAME_LIMIT) + 14 * FRAME_LIMIT);
        if let Some(stack) = frames.borrow_mut().take(&Header::new_zeroed()) {
            let mut native = Interner::default();
            for &pointer in &pointers {
                native.note_stack_pointer(pointer);
                native.push_frame(pointer, Frame::default());
            }
            let cut = splice(&mut native, &stack, None, false);
            let spliced = native.finish(cut);
            let shown = spliced.frames().iter().filter(|frame| frame.language.is_some()).count();
            let walked = stack.frames.iter().filter(|(site, _)| site.is_some()).count();
            prop_assert!(shown == walked || shown < walked && !stack.state_ends.is_empty());
            prop_assert!(shown <= FRAME_LIMIT as usize);
        }
    }

    #[test]
    fn any_line_table_gives_a_line_near_the_first_or_none(minor in 9..=10_u16, table: Vec<u8>, first: i32, instruction: i32) {
        let is_near = |line: u32| i64::from(line).abs_diff(first.into()) <= 128 * table.len() as u64;
        prop_assert!(line_at(minor, &table, first, instruction).is_none_or(is_near));
        prop_assert_ne!(line_at(11, &table, first, instruction), Some(0));
    }

    #[test]
    fn a_description_is_refused_unless_its_fields_can_be_read(minor in 13..=14_u16, words in prop::collection::vec(0..120_u64, 0..60)) {
        let bytes = [b"xdebugpy", [0_u64; 2].as_bytes(), words.as_bytes()].concat();
        if let Ok((_, layout)) = layout::of_description(minor, &bytes) {
            prop_assert!(layout.code_lines >= python::CODE_START && usize::from(layout.frame_mark) < 8 * python::WINDOW);
        }
    }
}
