//! Schemas of the JSON members that several types of line share.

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
        format!("The function's language ({}), if an interpreter or a virtual machine ran it", names.join(" or "))
    });
    let frame = vec![
        always("addr", Address, "The instruction's virtual address, in the process or the kernel. In a calling frame, this is the return address"),
        always("symbol", Word, "The function's demangled name, or null if unknown").or_null(),
        always("module", Word, "The name of the mapped file that holds the code, or a name in brackets such as [kernel] or [jit]").or_null(),
        maybe("offset", Address, "The instruction's offset in the module's file, if that differs from addr"),
        maybe("file", Word, "The path of the frame's source file"),
        maybe("line", Integer, "The line number in the source file"),
        maybe("inlined", Boolean, "The function was inlined into the next frame's function"),
        maybe("kernel", Boolean, "The frame is in the kernel"),
        maybe("guest", Boolean, "The frame is in a KVM guest"),
        maybe("language", Word, &LANGUAGE),
    ];
    vec![
        maybe("stack", objects(frame), "The call stack's frames, innermost first. Fork, exec and exit events have no stack"),
        maybe("stack_cut", Word, "Why frames are missing from the stack: too_deep, no_unwind_info, missing_file, lost or line_limit"),
    ]
}

/// The members that describe what a thread spent most of an interval doing.
#[rustfmt::skip]
pub fn meanwhile() -> Vec<Member> {
    vec![
        maybe("kind", Word, "What the thread spent most of this time on, with the same values as a cause's kind, except that user means any kind of running"),
        maybe("call", Word, "The syscall in which the thread spent most of this time"),
        maybe("reason", Word, "What took most of this time, with the same values as a cause's reason"),
        maybe("object", Word, "The file, socket, lock or child that the thread mostly waited for"),
        exact("object"),
        maybe("function", Word, "The function in which the thread spent most of this time"),
        maybe("file", Word, "The name of that function's source file, without its folder"),
        maybe("line", Integer, "The line in that file"),
    ]
}

#[rustfmt::skip]
pub fn causes() -> JsonType {
    let waker = vec![
        always("kind", Word, "What woke the thread: task, interrupt or softirq"),
        always("ns", Integer, "The total length of the waits that this waker ended, in nanoseconds"),
        maybe("timer", Boolean, "The interrupt or softirq was a timer's"),
        maybe("tid", Integer, "The id of the waking thread").or_null(),
        maybe("comm", Word, "The name of the waking thread"),
        exact("comm"),
    ];
    let link = vec![
        always("relation", Word, "How this task relates to the previous one in the chain, which waited for it: holder, owner, peer, child, or ahead (it was to read the data, and was busy)"),
        always("pid", Integer, "The id of the process that was waited for"),
        always("tid", Integer, "The id of the thread that was waited for").or_null(),
        always("comm", Word, "The name of the task that was waited for"),
        exact("comm"),
        maybe("request_id", Integer, "The id of the request that the task was serving. For the holder of a row lock, its last statement"),
        maybe("request_name", Word, "The name of that request"),
        exact("request_name"),
    ];
    let cause = [vec![
        always("kind", Word, "How the time was spent: user, kernel, runq, major_fault, blocked, stopped or other"),
        always("ns", Integer, "The time attributed to this cause, in nanoseconds"),
        maybe("count", Integer, "How many syscalls, page faults or waits make up this cause"),
        maybe("call", Word, "The syscall in which the time was spent"),
        maybe("reason", Word, "What took the time, if it has a name: gc (a garbage collection or safepoint), gil, monitor (of a Java object), throttled, row_lock, or queue (data lay unread in the kernel)"),
        maybe("object", Word, "The file, socket, lock or child on which the time was spent, or task if a runtime had suspended the task"),
        exact("object"),
        maybe("wakers", objects(waker), "The tasks or interrupts that ended most of this cause's waits"),
        maybe("symbol", Word, "The name of the variable that contains the lock"),
        maybe("holder_tid", Integer, "The id of the thread that held the lock, or that was too busy to read the queued data"),
        maybe("peer_pid", Integer, "The id of the process at the other end of the socket or pipe, or of the file lock's owner"),
        maybe("peer_comm", Word, "The name of the process that peer_pid identifies"),
        exact("peer_comm"),
        maybe("chain", objects([link, meanwhile()].concat()), "The chain of waits: the task that this thread waited for, followed by each task that the previous one waited for meanwhile"),
    ], stack()].concat();
    objects(cause)
}
