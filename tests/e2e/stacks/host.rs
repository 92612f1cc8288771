//! The files that symbols are read from, and those that must not be trusted. These tests compile
//! their own programs.

use super::{CHAIN, assert_whole, frame, frames, symbols};
use crate::harness::{
    Live, Process, Scratch, binary, command, program, run, shell, trace, wait_until,
};
use rustix::process::Signal;
use serde_json::Value;
use std::fs;

const GETPPID: &str = "-k -e trace=getppid";

/// Runs a script in `scratch`. In the script, `build NAME FLAGS` compiles tests/programs/stacked.c.
pub fn prepare(scratch: &Scratch, script: &str) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/stacked.c");
    let build =
        format!("gcc -O2 -g -fno-optimize-sibling-calls -D_GNU_SOURCE -pthread {source} -o \"$@\"");
    shell(&format!(
        "set -e; cd {}; build() {{ {build}; }}; {script}",
        scratch.folder()
    ))
    .succeeded()
    .stdout
}

pub fn call_of(path: &str) -> Value {
    trace(GETPPID, &[path]).call("getppid").clone()
}

#[test]
fn text_has_a_line_for_each_frame() {
    let stacked = program("stacked");
    let timeline = run(GETPPID, &[&stacked]).succeeded();
    let line = format!(
        "stacked.c:{}\n      at middle (stacked) ",
        timeline.fact("leaf")
    );
    assert!(
        timeline.stderr.contains(&line) && timeline.stderr.contains("at folded (inlined) "),
        "{timeline:?}"
    );
    let strace = run("--format strace -k -e trace=getppid", &[&stacked]).succeeded();
    assert!(strace.stderr.contains("/stacked(middle+0x"), "{strace:?}");
}

#[test]
fn cpp_and_rust_names_are_demangled() {
    let scratch = Scratch::new();
    scratch.write(
        "cpp.cc",
        "#include <unistd.h>\nnamespace shop { template <class T> struct Cart { int pay(T) { return getppid(); } }; }
         int main() { return shop::Cart<long>().pay(1) < 0; }",
    );
    scratch.write(
        "rust.rs",
        "mod shop { pub fn pay() { std::os::unix::process::parent_id(); } } fn main() { shop::pay() }",
    );
    prepare(&scratch, "g++ cpp.cc -o cpp");
    // Run rustc from the checkout, where rustup knows which toolchain to use.
    shell(&format!(
        "rustc -g {0}/rust.rs -o {0}/rust",
        scratch.folder()
    ))
    .succeeded();
    assert_whole(&call_of(&scratch.path("cpp")), "shop::Cart<long>::pay main");
    assert_whole(
        &call_of(&scratch.path("rust")),
        "rust::shop::pay rust::main",
    );
}

#[test]
fn a_stripped_program_unwinds_and_shows_offsets_that_addr2line_agrees_with() {
    let scratch = Scratch::new();
    prepare(&scratch, "build whole; strip whole -o bare");
    let call = call_of(&scratch.path("bare"));
    assert_whole(&call, "getppid ? ? ? ?");
    let offset = frames(&call)[2]["offset"].as_str().unwrap();
    let functions = prepare(&scratch, &format!("addr2line -fi -e whole {offset}"));
    assert_eq!(functions.lines().nth_back(1), Some("middle"));
    assert!(
        run(GETPPID, &[&scratch.path("bare")])
            .stderr
            .contains(&format!("at bare+{offset}\n"))
    );
}

#[test]
fn a_debug_link_is_followed_but_not_to_another_builds_file() {
    for id in ["sha1", "none"] {
        let scratch = Scratch::new();
        let split = "objcopy --only-keep-debug --compress-debug-sections app app.debug
                     objcopy --strip-all --add-gnu-debuglink=app.debug app";
        prepare(&scratch, &format!("build app -Wl,--build-id={id}; {split}"));
        assert_whole(&call_of(&scratch.path("app")), "folded leaf middle");
        prepare(
            &scratch,
            &format!("build app.debug -Wl,--build-id={id} -Dmiddle=wrong"),
        );
        assert_whole(&call_of(&scratch.path("app")), "getppid ? ? ? ?");
    }
}

#[test]
fn a_binary_and_its_debug_files_are_found_in_another_mount_namespace() {
    let scratch = Scratch::new();
    prepare(
        &scratch,
        "mkdir -p bin lib/debug/.build-id/ab; build bin/app -Wl,--build-id=0xabcdef0123456789
         debug=lib/debug/.build-id/ab/cdef0123456789.debug
         objcopy --only-keep-debug bin/app $debug; strip bin/app
         cp $debug twin; dwz -m lib/debug/common -M /usr/lib/debug/common $debug twin
         mkdir place work; build place/app -Dmiddle=wrong",
    );
    let inside =
        "cd $0; mount --bind bin place; mount -t overlay -o lowerdir=lib:/usr/lib overlay /usr/lib
                  place/app sleep";
    let mut live = Live::start(
        "-k -e trace=write",
        &["unshare", "-m", "sh", "-ec", inside, scratch.folder()],
    );
    let call = live.wait_for("a write", |line| line["name"] == "write");
    live.rtrace.send("x");
    live.finish().complete();
    assert_whole(&call, CHAIN);
    let file = frame(&call, "middle")["file"].as_str().unwrap();
    assert!(file.ends_with("/stacked.c"), "{call}");
}

#[test]
fn a_running_binary_that_was_replaced_keeps_its_own_names() {
    let scratch = Scratch::new();
    prepare(&scratch, "build app; build new -Dmiddle=wrong");
    let mut app = Process::start(&mut command(&[&scratch.path("app"), "later"]));
    let pid = app.fact("pid");
    prepare(&scratch, "mv new app");
    let live = Live::attach(&format!("{GETPPID} -p {pid}"));
    app.send("x");
    let trace = live.finish().complete();
    assert_whole(trace.call("getppid"), CHAIN);
    assert_eq!(frame(trace.call("getppid"), "middle")["module"], "app");
}

/// Runs `script` while rtrace is stopped, so that it has finished before rtrace reads any event.
fn after_the_fact(scratch: &Scratch, script: &str) -> Value {
    let script = format!(
        "cd {}; : > ready; read go; {script}; : > done",
        scratch.folder()
    );
    let mut live = Live::start(GETPPID, &["sh", "-c", &script]);
    wait_until("the shell", || fs::exists(scratch.path("ready")).unwrap());
    live.rtrace.signal(Signal::STOP);
    let stat = format!("/proc/{}/task", live.rtrace.pid());
    wait_until("rtrace to stop", || {
        shell(&format!("grep -L ') T ' {stat}/*/stat"))
            .stdout
            .is_empty()
    });
    live.rtrace.send("\n");
    wait_until("the script", || fs::exists(scratch.path("done")).unwrap());
    live.rtrace.signal(Signal::CONT);
    live.finish()
        .complete()
        .call_where("getppid", |call| call["comm"] == "app")
        .clone()
}

#[test]
fn a_process_that_has_exited_still_unwinds() {
    for id in ["sha1", "none"] {
        let scratch = Scratch::new();
        prepare(&scratch, &format!("build app -Wl,--build-id={id}"));
        assert_whole(&after_the_fact(&scratch, "./app"), CHAIN);
    }
}

#[test]
fn a_file_overwritten_before_it_could_be_read_gives_no_names() {
    for id in ["sha1", "none"] {
        let scratch = Scratch::new();
        prepare(
            &scratch,
            &format!("build app -Wl,--build-id={id}; build new -Wl,--build-id={id} -Dleaf=wrong"),
        );
        // Sleep first, since file times have only the resolution of the kernel's tick.
        let call = after_the_fact(&scratch, "./app; sleep 0.05; cat new > app");
        assert_eq!(symbols(&call), " getppid ? ");
        assert!(
            frames(&call)[1]["module"] == "app" && call["stack_cut"] == "missing_file",
            "{call}"
        );
    }
}

#[test]
fn a_file_cut_short_while_in_use_does_no_harm() {
    let scratch = Scratch::new();
    prepare(
        &scratch,
        "build app.debug; objcopy --strip-all --add-gnu-debuglink=app.debug app.debug app",
    );
    let mut live = Live::start(
        "-k -e trace=write,getppid",
        &[&scratch.path("app"), "later"],
    );
    live.wait_for("a stack with names", |line| line["name"] == "write");
    fs::write(scratch.path("app.debug"), "").unwrap();
    live.rtrace.send("x");
    assert_whole(
        live.finish().complete().call("getppid"),
        "folded leaf middle",
    );
}

#[test]
fn damaged_tables_and_debug_information_cost_only_names() {
    const COPIES: usize = 150;
    let scratch = Scratch::new();
    // Without a build id, rtrace treats each damaged copy as a new file and reads it again.
    let listing = prepare(&scratch, "build app -Wl,--build-id=none; readelf -SW app");
    let whole = fs::read(scratch.path("app")).unwrap();
    let hex = |word: &str| usize::from_str_radix(word, 16).unwrap();
    let mut parts: Vec<_> = (listing.lines())
        .filter_map(|line| {
            Some(
                line.split_once("] ")?
                    .1
                    .split_whitespace()
                    .collect::<Vec<_>>(),
            )
        })
        .filter(|row| {
            [".debug_", ".eh_frame", ".symtab", "strtab"]
                .iter()
                .any(|name| row[0].contains(name))
        })
        .map(|row| (hex(row[3]), hex(row[4])))
        .collect();
    let headers = u64::from_le_bytes(*whole[0x28..].first_chunk().unwrap()) as usize;
    parts.extend([(headers, whole.len() - headers); 3]);
    let mut state = 1_u64;
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    for copy in 0..COPIES {
        let mut bytes = whole.clone();
        let (start, len) = parts[copy % parts.len()];
        for _ in 0..=below(40) {
            bytes[start + below(len)] = [0, 0xff, 0x80, below(256) as u8][below(4)];
        }
        scratch.write(&format!("copy{copy}"), bytes);
    }
    let script = "chmod +x $0/copy*; for copy in $0/copy*; do $copy; done";
    let trace = trace(GETPPID, &["sh", "-c", script, scratch.folder()]);
    let is_copy = |call: &&&Value| call["comm"] != "sh" && frames(call)[0]["symbol"] == "getppid";
    assert_eq!(
        trace.calls("getppid").iter().filter(is_copy).count(),
        COPIES
    );
}

#[test]
fn functions_inlined_without_end_do_not_overflow_the_stack() {
    let scratch = Scratch::new();
    // DWARF with a unit and a function that cover all addresses, then a million entries, each
    // nested in the previous one.
    scratch.write(
        "nested.s",
        ".section .debug_abbrev
         .byte 1, 0x11, 1, 0x11, 1, 0x12, 7, 0, 0
         .byte 2, 0x2e, 1, 0x11, 1, 0x12, 7, 0, 0
         .byte 3, 0x1d, 1, 0, 0, 0
         .section .debug_info
         .long 2f - 1f; 1: .short 4; .long 0; .byte 8
         .byte 1; .quad 1, 0x100000; .byte 2; .quad 1, 0x100000
         .fill 1000000, 1, 3; .fill 1000002, 1, 0; 2:
         ",
    );
    prepare(&scratch, "build app -g0 nested.s -z noexecstack");
    assert_whole(&call_of(&scratch.path("app")), CHAIN);
}

#[test]
fn a_debug_link_to_a_fifo_does_not_hang() {
    let scratch = Scratch::new();
    prepare(
        &scratch,
        "build pipe; objcopy --strip-debug --add-gnu-debuglink=pipe pipe app; rm pipe; mkfifo pipe",
    );
    assert_whole(&call_of(&scratch.path("app")), CHAIN);
}

#[test]
fn debug_information_beyond_the_cache_is_left_out_with_a_remedy() {
    let run = shell(&format!(
        "RTRACE_SYMBOL_CACHE_MB=0 {} {GETPPID} -- {}",
        binary(),
        program("stacked")
    ))
    .succeeded();
    assert!(
        run.stderr.contains("try: RTRACE_SYMBOL_CACHE_MB="),
        "{run:?}"
    );
    assert!(run.stderr.contains("at leaf (stacked)\n"), "{run:?}");
}

#[test]
fn a_perf_map_is_found_inside_the_processs_own_namespaces() {
    let inside = "cd /tmp; exec 3< $0; mount -t tmpfs -o size=1m none /tmp; exec /proc/self/fd/3";
    let mut live = Live::start(
        GETPPID,
        &["unshare", "-mpf", "sh", "-ec", inside, &program("jitted")],
    );
    let call = live.wait_for("the call", |line| {
        line["name"] == "getppid" && line["comm"] != "sh"
    });
    live.rtrace.send("x");
    live.finish().complete();
    assert_whole(&call, "called_back JS:*hot loop.js:3 main");
}

#[test]
fn a_set_user_id_program_is_unwound_while_it_lives() {
    let scratch = Scratch::new();
    prepare(&scratch, "build app; chown 65534 app; chmod u+s app");
    let mut live = Live::start("-k -e trace=write", &[&scratch.path("app"), "sleep"]);
    let call = live.wait_for("a write", |line| line["name"] == "write");
    live.rtrace.send("x");
    live.finish().complete();
    assert_whole(&call, CHAIN);
}
