//! Tests that a recording reads back whole or up to its damage, and that version 1 does not change.

use std::{mem::offset_of, sync::Arc};

use anyhow::Result;
use proptest::{prelude::*, test_runner::RngSeed};
use rtrace_ebpf::{piece, record};

use super::{chunk::ChunkWriter, entry::*, *};
use rtrace_model::{
    Abi, Frame, Language, Module, Nanos, Record, RecordSink, Run, Stack, Truncation,
    failure::describe,
};

#[derive(Default)]
struct RecordList(Vec<(u64, Vec<u8>, Option<Stack>)>);

impl RecordSink for RecordList {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.push((
            record.header.time,
            record.body.into(),
            record.stack.cloned(),
        ));
        Ok(())
    }

    fn pause(&mut self, _now: Nanos) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _now: Nanos) -> Result<()> {
        Ok(())
    }
}

fn run() -> Run {
    Run {
        sources: None,
        tracepoints: Vec::new(),
        id: "1".into(),
        host: "host".into(),
        kernel: "6.1".into(),
        abi: Abi::Aarch64,
        began: Nanos(5),
        wall: Nanos(7),
        sampled: Vec::new(),
    }
}

/// Writes a recording with one chunk for each record.
fn written(records: &RecordList) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut recorder = Recorder::new(&mut bytes, &run(), None).unwrap();
    for (second, (time, body, stack)) in (1..).zip(&records.0) {
        let mut record = Record::about_the_trace(Nanos(*time), record::kind::SAMPLE, body);
        record.stack = stack.as_ref();
        recorder.record(&record).unwrap();
        recorder.pause(Nanos(second * 1_000_000_000)).unwrap();
    }
    recorder.finish(Nanos(9)).unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<(RecordList, Option<String>)> {
    let mut kept = RecordList::default();
    let flaw = Recording::open(bytes)?.feed(&mut kept)?;
    Ok((kept, flaw))
}

fn three_records() -> RecordList {
    RecordList(
        (0..3)
            .map(|n| (n, vec![n as u8; 9], Some(stack_of(format!("f{n}")))))
            .collect(),
    )
}

fn stack_of(symbol: String) -> Stack {
    let frame = Frame {
        symbol: Some(symbol.into()),
        ..Frame::default()
    };
    Stack::new([Arc::new(frame)], None)
}

fn any_stack() -> impl Strategy<Value = Stack> {
    let text = || prop::option::of("[ab<é]{0,2}");
    let numbers = any::<(u64, u64, Option<(u64, u64)>, [Option<u32>; 2], [bool; 3])>();
    let language = prop::option::of(prop::sample::select(Language::ALL));
    let parts = (text(), text(), text(), text(), numbers, language);
    let frame = parts.prop_map(|(symbol, file, defined_in, path, numbers, language)| {
        let (addr, offset, range, [line, first_line], [inlined, kernel, guest]) = numbers;
        Arc::new(Frame {
            symbol: symbol.map(Into::into),
            file: file.map(Into::into),
            defined_in: defined_in.map(Into::into),
            module: path.map(|path| Arc::new(Module::new(path.into(), vec![0, 255]))),
            symbol_range: range.map(|(start, end)| start..end),
            addr,
            offset,
            line,
            first_line,
            guest,
            inlined,
            kernel,
            language,
        })
    });
    let cut = prop::option::of(prop::sample::select(&Truncation::ALL[..]));
    (prop::collection::vec(frame, 0..4), cut).prop_map(|(frames, cut)| Stack::new(frames, cut))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn records_and_stacks_come_back_as_they_were(
        records in prop::collection::vec((any::<u64>(), any::<Vec<u8>>(), prop::option::of(any_stack())), 0..6),
    ) {
        let records = RecordList([&records[..], &records].concat());
        let (found, flaw) = read(&written(&records)).unwrap();
        prop_assert_eq!((found.0, flaw), (records.0, None));
    }
}

#[test]
fn a_cut_anywhere_leaves_the_whole_chunks_and_a_warning() {
    let (records, mut counts) = (three_records(), Vec::new());
    let bytes = written(&records);
    for length in 0..bytes.len() {
        if let Ok((found, flaw)) = read(&bytes[..length]) {
            assert!(records.0.starts_with(&found.0) && flaw.unwrap().contains("cut short"));
            counts.push(found.0.len());
        }
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3]);
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    let records = three_records();
    let bytes = written(&records);
    for place in 0..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[place] ^= 0x41;
        if let Ok((found, flaw)) = read(&bytes) {
            assert!(
                records.0.starts_with(&found.0) && flaw.is_some(),
                "byte {place}"
            );
        }
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut bytes = written(&three_records());
    bytes[8] = 2;
    let error = describe(&read(&bytes).err().unwrap());
    assert!(
        error.contains("version 2") && error.ends_with("try: a newer rtrace"),
        "{error}"
    );
}

fn forged(fill: impl FnOnce(&mut Entries)) -> Option<String> {
    let (mut bytes, mut first, mut rest) = (Vec::new(), Entries::default(), Entries::default());
    first.push(tag::RUN, |body| {
        body.raw(facts::write(&run(), None).as_bytes())
    });
    fill(&mut rest);
    rest.push(tag::END, |body| body.number(0));
    let mut chunks = ChunkWriter::new(&mut bytes).unwrap();
    chunks
        .write(&first.bytes)
        .and(chunks.write(&rest.bytes))
        .unwrap();
    read(&bytes).unwrap().1
}

#[test]
fn an_unknown_entry_is_reported() {
    for tag in [100, 200] {
        let flaw = forged(|entries| entries.push(tag, |_| {}));
        assert!(flaw.unwrap().contains("unknown kind"));
    }
}

#[test]
fn a_small_file_cannot_fill_the_memory_with_tables() {
    let flaw = forged(|entries| (0..1_100_000).for_each(|_| entries.push(tag::STRING, |_| {})));
    assert!(flaw.unwrap().contains("more memory"));
}

#[test]
fn stacks_still_resolve_after_the_tables_are_forgotten() {
    let stack = |n: u64| Some(stack_of(format!("{n:16000}")));
    let records = RecordList(
        (0..3300)
            .chain([0])
            .map(|n| (n, Vec::new(), stack(n)))
            .collect(),
    );
    let (found, flaw) = read(&written(&records)).unwrap();
    assert!(found.0 == records.0 && flaw.is_none());
}

macro_rules! pin {
    ($($layout:ty: $size:literal { $($field:ident: $offset:literal),* })*) => {$(
        let found = (size_of::<$layout>(), [$(offset_of!($layout, $field)),*]);
        assert_eq!(found, ($size, [$($offset),*]), stringify!($layout));
    )*};
}

/// If this fails, old recordings would be misread. Add a kind of record or of piece instead.
#[test]
fn the_layouts_of_version_1_do_not_change() {
    pin! {
        record::Header: 40 { time: 0, task: 8, kind: 32, flags: 34, code: 36 }
        record::Identity: 24 { pid: 0, tid: 4, comm: 8 }
        record::Call: 16 { entered: 0, result: 8 }
        record::Signal: 48 { info: 0 }
        record::Fork: 8 { child_pid: 0, child_tid: 4 }
        record::Exit: 8 { successor: 0 }
        record::CommandLine: 8 { parent: 0 }
        record::CpuTime: 8 { nanos: 0 }
        record::Wait: 40 { left: 0, woken: 8, waker: 16 }
        record::Fault: 32 { began: 0, address: 8, ip: 16, offset: 24 }
        record::Sample: 16 { ip: 0, period: 8 }
        record::Uring: 24 { submitted: 0, user_data: 8, fd: 16, result: 20 }
        record::Place: 712 { inner_pid: 0, inner_tid: 4, cgroups: 8 }
        rtrace_ebpf::plaintext::Plaintext: 40 { session: 0, entered: 8, total: 16, missing: 24, offset: 32, fd: 36 }
        record::Lost: 8 { count: 0 }
        record::Clock: 8 { to_wall: 0 }
        piece::Piece: 16 { key: 0, len: 8, kind: 12, phase: 13, continues: 14 }
        piece::File: 40 {
            inode: 0, size: 8, modified_seconds: 16, magic: 24, device: 28, special_device: 32,
            mode: 36, flags: 38
        }
        piece::Socket: 56 {
            family: 0, kind: 2, protocol: 4, local_port: 6, remote_port: 8, netlink_port: 12,
            local: 16, remote: 32, peer_inode: 48
        }
        piece::Site: 16 { ip: 0, sp: 8 }
        piece::Spent: 24 { blocked: 0, runnable: 8, minor_faults: 16, major_faults: 20 }
        rtrace_ebpf::runtimes::tasks::CurrentTask: 136 {
            runtime: 0, name_len: 4, related_name_len: 6, number: 8, related_number: 16, address: 24,
            related_address: 32, name: 40, related_name: 88
        }
    }
}

#[test]
fn the_numbers_of_version_1_do_not_change() {
    macro_rules! numbers {
        ($($module:path { $($name:ident = $value:expr),* })*) => {$({
            use $module as names;
            assert_eq!([$(names::$name),*], [$($value),*], stringify!($module));
        })*};
    }
    numbers! {
        record::kind {
            CALL = 0, BLOCKED = 1, SIGNAL = 2, FORK = 3, EXEC = 4, EXIT = 5, WAIT = 6, FAULT = 7,
            SAMPLE = 8, URING = 9, TASK = 10, PART = 16, PLACE = 17, LOST = 18, CLOCK = 20,
            COMMAND_LINE = 25, CPU_TIME = 26, PLAINTEXT = 15
        }
        record::call_flag { ARGS = 7, COMPAT = 8, UNFINISHED = 16, DETACHED = 32, TALLIED = 64 }
        record::signal_flag { IGNORED = 1, NESTED = 2, NO_DETAILS = 4 }
        record::exit_flag { LAST = 1 }
        record::command_flag { FOUND = 1 }
        record::cpu_time { FIRST = 0, LAST = 1, SETTLED = 2 }
        record::waker { NONE = 0, TASK = 1, INTERRUPT = 2, SOFT_INTERRUPT = 3, UNKNOWN = 4 }
        record::wait_flag { WAKER = 7, HOSTED = 32, BEGAN_EARLIER = 8, UNFINISHED = 16 }
        record::fault_flag { MAJOR = 1, MAPPED = 2, HEAP = 4, STACK = 8, SPECIAL = 16 }
        record::cause { FULL = 0, SKIPPED = 1, INTERRUPTED = 2, THROTTLED = 3, UNFOLLOWED = 4 }
        record::uring_flag { FIXED_FILE = 1, MORE = 2, UNSEEN = 4 }
        piece::kind {
            BYTES = 0, STRING = 1, FILE = 2, SITE = 3, SPENT = 4, EXEC_PATH = 5, EXEC_ARGS = 6,
            EXEC_ENV = 7, EXEC_COUNTS = 8, EXEC_MORE = 9, CURRENT_TASK = 14, ARRIVED = 15
        }
        rtrace_ebpf::runtimes::tasks { CURRENT_TASK = 30 }
        rtrace_ebpf::runtimes::tasks::runtime { GO = 1, ASYNCIO = 2 }
        piece::measured { WAITS = 1, MINOR_FAULTS = 2, MAJOR_FAULTS = 4 }
        piece::phase { ENTRY = 0, LATE = 1, EXIT = 2 }
        piece::file_flag { DELETED = 1, CUT = 2, PSEUDO = 4, SOCKET = 8, ROOT_NAMED = 16, ROOT_CUT = 32,
            PIDFD = 64, EVENTFD = 128, SIGNALFD = 256, PTY_MASTER = 512
        }
    }
}

#[test]
fn the_sources_of_a_run_keep_their_names_and_may_be_added_to() {
    let mut stored: serde_json::Value = facts::write(&run(), None).parse().unwrap();
    let sources = |stored: &serde_json::Value| {
        facts::read(stored.to_string().as_bytes())
            .unwrap()
            .0
            .sources
    };
    assert_eq!(sources(&stored), None);
    stored["sources"] = serde_json::json!({
        "engine": "ptrace", "calls": "some", "waits": true, "minor_faults": true, "major_faults": true, "uring": true,
        "functions": true, "heap": true, "samples": true, "off_cpu": true, "guests": true, "command_lines": true,
        "request_steps": true, "tls": true, "cpu_times": true, "stacks": true, "current_tasks": true, "attached": true,
    });
    let written = Run {
        sources: sources(&stored),
        ..run()
    };
    assert_eq!(facts::write(&written, None), stored.to_string());
    stored["sources"]["later"] = true.into();
    assert_eq!(sources(&stored), written.sources);
}
