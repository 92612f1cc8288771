//! `-y` and `-yy`: the path or description that is shown for each file descriptor.

use crate::harness::*;

/// Compares each traced `flock` call with the text that the program printed as its expected start.
fn check_descriptors(name: &str, flag: &str) {
    let scratch = Scratch::new();
    let options = format!("--format strace -e trace=flock -{flag}");
    let (text, run) = text_trace(&options, &[&program(name), scratch.folder()]);
    let label = format!("{flag}: ");
    let expected: Vec<_> = run
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix(&label))
        .collect();
    let shown = text
        .lines()
        .filter_map(|line| line.get(line.find("flock(")?..line.find("LOCK_UN")?));
    assert_eq!(Vec::from_iter(shown), expected);
}

#[test]
fn descriptors_keep_their_paths_across_dup_fork_exec_and_passing() {
    check_descriptors("descriptors", "y");
}

#[test]
fn paths_follow_renames_unlinks_mounts_reuse_and_chroot() {
    check_descriptors("moving_names", "y");
}

#[test]
fn sockets_and_devices_are_described() {
    check_descriptors("descriptors", "yy");
}

#[test]
fn namespaces_are_named_by_their_kind() {
    check_descriptors("handles", "y");
}

#[test]
fn pidfds_eventfds_signalfds_and_terminals_are_described() {
    check_descriptors("handles", "yy");
}

#[test]
fn a_file_in_a_chroot_is_shown_by_its_path_inside() {
    let scratch = Scratch::new();
    let (text, _) = text_trace("-y -e write", &[&program("far_paths"), scratch.folder()]);
    let line = line_with(&text, "\"jailed\"");
    assert!(line.contains("</etc/secret>"), "{line}");
}

mod host {
    use super::*;

    #[test]
    fn descriptors_from_before_the_attach_have_paths() {
        let puppet = Puppet::start();
        let input = std::fs::read_link(format!("/proc/{}/fd/0", puppet.pid())).unwrap();
        let mut rtrace = Process::start(&mut rtrace(&format!("-y -p {}", puppet.pid()), &[]));
        let read = format!("read(0<{}>", input.display());
        rtrace.wait_for(&read, |rtrace| rtrace.stderr().find(&read));
    }
}
