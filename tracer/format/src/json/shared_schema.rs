//! The members that several types of line have.

use std::sync::LazyLock;

use rtrace_model::Language;

use super::member_schema::{
    JsonType::{self, Address, Boolean, Integer, Word},
    Member, always, exact, maybe, objects,
};

#[rustfmt::skip]
pub fn stack() -> Vec<Member> {
    static LANGUAGE: LazyLock<String> = LazyLock::new(|| {
        let names = Vec::from_iter(Language::ALL.iter().map(|it| it.name()));
        names.join(" or ") + ", if an interpreter or a virtual machine ran it"
    });
    let frame = vec![
        always("addr", Address, "In the process, or the kernel"),
        always("symbol", Word, "The function").or_null(),
        always("module", Word, "The name of the mapped file").or_null(),
        maybe("offset", Address, "In that file"),
        maybe("file", Word, "The source file"),
        maybe("line", Integer, "The line in it"),
        maybe("inlined", Boolean, "It was inlined into the next frame"),
        maybe("kernel", Boolean, "It is in the kernel"),
        maybe("guest", Boolean, "It is in a KVM guest"),
        maybe("language", Word, &LANGUAGE),
    ];
    vec![
        maybe("stack", objects(frame), "Frames, innermost first; never on a fork, exec or exit"),
        maybe("stack_cut", Word, "Why outer frames are missing"),
    ]
}

/// What a thread mostly did for some time.
#[rustfmt::skip]
pub fn meanwhile() -> Vec<Member> {
    vec![
        maybe("kind", Word, "As in a cause; user stands for any running"),
        maybe("call", Word, "The syscall"),
        maybe("object", Word, "As in a cause"),
        exact("object"),
    ]
}

#[rustfmt::skip]
pub fn causes() -> JsonType {
    let waker = vec![
        always("kind", Word, "task, interrupt or softirq"),
        always("ns", Integer, "The waits that it ended"),
        maybe("tid", Integer, "The thread").or_null(),
        maybe("comm", Word, "Its name"),
        exact("comm"),
    ];
    let link = vec![
        always("relation", Word, "What it is to the one before: holder, owner, peer or child"),
        always("pid", Integer, "The process"),
        always("tid", Integer, "The thread").or_null(),
        always("comm", Word, "Its name"),
        exact("comm"),
    ];
    let cause = [vec![
        always("kind", Word, "user, kernel, runq, major_fault, blocked, stopped or other"),
        always("ns", Integer, "Its part of the whole"),
        maybe("count", Integer, "How many calls, faults or waits"),
        maybe("call", Word, "The syscall"),
        maybe("object", Word, "The file, socket, lock or child"),
        exact("object"),
        maybe("wakers", objects(waker), "Who ended most of the waits"),
        maybe("symbol", Word, "The variable that holds the lock"),
        maybe("holder_tid", Integer, "Who held the mutex, or the lock on the file"),
        maybe("peer_pid", Integer, "The process at the other end, or the file lock's owner"),
        maybe("peer_comm", Word, "Its name"),
        exact("peer_comm"),
        maybe("chain", objects([link, meanwhile()].concat()), "Whom it waited for, whom that one waited for meanwhile, and so on"),
    ], stack()].concat();
    objects(cause)
}
