//! Tests of what plans capture, and of how much work they do.

use rtrace_ebpf::{
    piece::{INTERPRETED, kind},
    plan::{Plans, plan_flag},
};

use super::tracee::{BASE, FakeTracee};
use crate::{plan::plans_for, *};
use rtrace_format::value::{json::JsonValues, text};
use rtrace_model::{Abi, Descriptors, Detail, Fd, FdSet, limits};

fn number(abi: Abi, name: &str) -> u32 {
    numbers(abi)
        .into_iter()
        .find(|call| call.1 == name)
        .unwrap()
        .0
}

fn x86(detail: &Detail) -> Box<Plans> {
    plans_for(Abi::X86_64, detail, &|_| true)
}

fn args(given: &[u64]) -> [u64; 6] {
    std::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

fn shown(detail: Detail, raw: &RawCall) -> String {
    let (mut decoder, mut out) = (Decoder::new(detail), Vec::new());
    let call = decoder.call(raw);
    text::call(&mut out, &call, text::TextStyle::default());
    text::result(&mut out, &call, text::TextStyle::default());
    String::from_utf8(out).unwrap()
}

fn trace(abi: Abi, name: &str, memory: &[u8], given: &[u64], result: i64) -> String {
    let plans = plans_for(
        if abi == Abi::I386 { Abi::X86_64 } else { abi },
        &Detail::default(),
        &|_| true,
    );
    shown(
        Detail::default(),
        &FakeTracee::new(memory).call(&plans, abi, number(abi, name), args(given), result),
    )
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn the_fullest_plans_fit_their_room() {
    let set = FdSet {
        listed: (0..limits::TESTED_DESCRIPTORS as i32).map(Fd).collect(),
        inverted: true,
    };
    let plans = x86(&Detail {
        verbose: true,
        descriptors: Descriptors::Endpoints,
        dump_reads: set.clone(),
        dump_writes: set.clone(),
        only_descriptors: Some(set),
        ..Detail::default()
    });
    let spare = plans
        .steps
        .iter()
        .rev()
        .take_while(|step| step.op == 0)
        .count();
    assert!(
        spare > 300,
        "the plans have room for only {spare} more steps"
    );
}

#[test]
fn common_calls_take_one_step_and_calls_without_pointers_none() {
    let (plans, mut task) = (x86(&Detail::default()), FakeTracee::new([0; 256]));
    for (name, steps) in [
        ("read", 1),
        ("write", 1),
        ("openat", 1),
        ("fstat", 1),
        ("newfstatat", 2),
        ("close", 0),
        ("mmap", 0),
        ("getppid", 0),
    ] {
        task.call(
            &plans,
            Abi::X86_64,
            number(Abi::X86_64, name),
            [3, BASE, BASE, 0, 0, 0],
            1,
        );
        assert_eq!(task.steps, steps, "{name}");
    }
}

#[test]
fn a_string_limit_of_zero_copies_no_data() {
    let plans = x86(&Detail {
        string_limit: 0,
        verbose: true,
        ..Detail::default()
    });
    let secret = BASE + 256;
    let mut memory = [secret, 32, 0, 0, BASE, 1].map(u64::to_le_bytes).concat();
    memory.resize(256, 0);
    memory.extend([b'!'; 256]);
    let mut task = FakeTracee::new(memory);
    let calls = [
        ("write", secret),
        ("read", secret),
        ("sendto", secret),
        ("recvfrom", secret),
        ("getdents64", secret),
    ];
    for (name, pointer) in calls.into_iter().chain([
        ("writev", BASE),
        ("readv", BASE),
        ("sendmsg", BASE + 16),
        ("execve", BASE),
    ]) {
        let count = if pointer == secret { 32 } else { 1 };
        task.call(
            &plans,
            Abi::X86_64,
            number(Abi::X86_64, name),
            args(&[0, pointer, count]),
            32,
        );
        assert!(!task.pieces.contains(&b'!'), "{name}");
    }
}

#[test]
fn only_a_netlink_socket_has_its_messages_copied_beyond_the_string_limit() {
    const NETLINK: u64 = 0;
    let (plans, message) = (x86(&Detail::default()), BASE + 256);
    // An iovec, a msghdr, and two RTM_NEWLINK messages that each end in a marker.
    let mut memory = [message, 400, 0, 0, BASE, 1].map(u64::to_le_bytes).concat();
    memory.resize(256, 0);
    for _ in 0..2 {
        memory.extend(words(&[200, 16, 0, 0]));
        memory.extend([b'.'; 16].into_iter().chain([b'!'; 168]));
    }
    let mut task = FakeTracee::new(memory);
    for (name, pointer) in [
        ("sendto", message),
        ("recvfrom", message),
        ("sendmsg", BASE + 16),
        ("recvmsg", BASE + 16),
    ] {
        for fd in [NETLINK, 3] {
            let number = number(Abi::X86_64, name);
            task.call(&plans, Abi::X86_64, number, args(&[fd, pointer, 400]), 400);
            assert!(task.pieces.contains(&b'.'), "{name}");
            assert_eq!(task.pieces.contains(&b'!'), fd == NETLINK, "{name}");
        }
    }
}

#[test]
fn socketcall_and_ipc_show_as_the_calls_that_they_stand_for() {
    let memory = [
        words(&[5, BASE as u32 + 12, 16]),
        vec![2, 0, 0, 80, 127, 0, 0, 1],
        vec![0; 8],
    ]
    .concat();
    assert_eq!(
        trace(Abi::I386, "socketcall", &memory, &[3, BASE], 0),
        r#"connect(5, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("127.0.0.1")}, 16) = 0"#
    );
    assert_eq!(
        trace(Abi::I386, "ipc", &[], &[23, 0, 4096, 0o1600], 7),
        "shmget(IPC_PRIVATE, 4096, IPC_CREAT|0600) = 7"
    );
}

#[test]
fn what_runs_into_a_bad_page_shows_its_whole_elements_but_no_bytes() {
    let end = BASE + limits::PAGE;
    let memory = words(&[7; limits::PAGE as usize / 4]);
    assert_eq!(
        trace(Abi::X86_64, "setgroups", &memory, &[3, end - 10], -14),
        format!(
            "setgroups(3, [458752, 458752, ... /* {:#x} */]) = -1 EFAULT (Bad address)",
            end - 2
        )
    );
    assert_eq!(
        trace(Abi::X86_64, "write", &memory, &[1, end - 4, 5], -14),
        format!("write(1, {:#x}, 5) = -1 EFAULT (Bad address)", end - 4)
    );
}

#[test]
fn a_filter_sees_through_socketcall() {
    let plans = plans_for(Abi::X86_64, &Detail::default(), &|row| {
        row.is_some_and(|row| row.name == "listen")
    });
    let (socketcall, mut task) = (number(Abi::I386, "socketcall"), FakeTracee::new([0; 24]));
    assert_ne!(
        plans.calls[1][socketcall as usize].flags & plan_flag::WANTED,
        0
    );
    for (selector, dropped) in [(4, false), (1, true), (99, true)] {
        task.call(&plans, Abi::I386, socketcall, args(&[selector, BASE]), 0);
        assert_eq!(task.dropped, dropped, "{selector}");
    }
}

#[test]
fn only_the_wanted_descriptors_pass() {
    for inverted in [false, true] {
        let only_descriptors = Some(FdSet {
            listed: vec![Fd(4)],
            inverted,
        });
        let (plans, mut task) = (
            x86(&Detail {
                only_descriptors,
                ..Detail::default()
            }),
            FakeTracee::default(),
        );
        for fd in [3, 4] {
            task.call(
                &plans,
                Abi::X86_64,
                number(Abi::X86_64, "close"),
                args(&[fd]),
                0,
            );
            assert_eq!(task.dropped, (fd == 4) == inverted);
        }
    }
}

#[test]
fn each_abi_has_its_own_registers_and_flags() {
    assert_eq!(
        trace(Abi::I386, "ftruncate64", &[], &[3, 1, 2], 0),
        "ftruncate64(3, 8589934593) = 0"
    );
    assert_eq!(
        trace(Abi::I386, "lseek", &[], &[3, 0xffff_ffff, 2], 9),
        "lseek(3, -1, SEEK_END) = 9"
    );
    let open = |abi| trace(abi, "openat", b"d\0", &[0xffff_ff9c, BASE, 0o40000], 3);
    assert_eq!(
        open(Abi::X86_64),
        r#"openat(AT_FDCWD, "d", O_RDONLY|O_DIRECT) = 3"#
    );
    assert_eq!(
        open(Abi::Aarch64),
        r#"openat(AT_FDCWD, "d", O_RDONLY|O_DIRECTORY) = 3"#
    );
}

#[test]
fn an_exec_from_cold_memory_shows_the_kernels_copies() {
    let mut task = FakeTracee::default();
    let words = b"/bin/sh\0-e\0./script\0one\0two\0";
    task.send(kind::EXEC_PATH, 0, b"./script");
    task.send(kind::EXEC_ARGS, words.len() as u64 | INTERPRETED, words);
    task.send(kind::EXEC_COUNTS, 7 << 32 | 5, b"");
    let (abi, args) = (Abi::X86_64, args(&[0x10, 0x20, 0x30]));
    let raw = RawCall {
        abi,
        number: number(abi, "execve"),
        args,
        result: Some(0),
        pieces: &task.pieces,
    };
    assert_eq!(
        shown(Detail::default(), &raw),
        r#"execve("./script", [0x20, "one", "two"], 0x30 /* 7 vars */) = 0"#
    );
}

#[test]
fn the_longest_paths_are_cut_to_keep_a_line_under_16_kib() {
    let (detail, mut task) = (
        Detail::default(),
        FakeTracee::new([&[1; 2000][..], &[0xff; 2095], &[0]].concat()),
    );
    let raw = task.call(
        &x86(&detail),
        Abi::X86_64,
        number(Abi::X86_64, "rename"),
        args(&[BASE, BASE]),
        0,
    );
    let mut line = b"{".to_vec();
    JsonValues::new(&detail, Descriptors::Off)
        .call(&mut line, &Decoder::new(detail.clone()).call(&raw));
    line.push(b'}');
    assert!(line.len() < 15 << 10, "{}", line.len());
    let line: serde_json::Value = serde_json::from_slice(&line).unwrap();
    assert_eq!(line["truncated"], serde_json::json!(["path", "newpath"]));
}
