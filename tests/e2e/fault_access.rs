//! `--faults`: what was done with the memory, and whether it is a stack.

use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::*;

static ACCESSES: LazyLock<Trace> = LazyLock::new(|| trace("--faults", &[&program("accesses")]));

fn fault(name: &str) -> &'static Value {
    let faults = ACCESSES.of("fault");
    let is_there = |it: &&Value| address(&it["addr"]) == ACCESSES.fact(name);
    let found = faults.into_iter().find(is_there);
    found.unwrap_or_else(|| panic!("no fault for {name}"))
}

#[test]
fn a_fault_is_a_read_a_write_or_an_execution() {
    for (name, access) in [
        ("read", "read"),
        ("write", "write"),
        ("execute", "execute"),
        ("kernel_read", "read"),
        ("kernel_write", "write"),
    ] {
        assert_eq!(fault(name)["access"], access, "{name}");
    }
}

#[test]
fn a_threads_stack_is_told_from_other_anonymous_memory() {
    assert_eq!(fault("thread_stack")["mapping"], "[anon]");
    assert_eq!(fault("main_stack")["mapping"], "[stack]");
    let (text, run) = text_trace("--faults --no-fold", &[&program("accesses")]);
    let line = |name| line_with(&text, &format!("fault {:#x} ", run.fact(name)));
    assert!(line("thread_stack").contains("stack"), "{text}");
    assert!(!line("beside_stack").contains("stack"), "{text}");
}
