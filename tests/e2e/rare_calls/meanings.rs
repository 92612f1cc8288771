//! Arguments and results that do not mean what they seem to, or that are hard to read.

use super::{assert_lines, assert_shown};
use crate::harness::*;

#[test]
fn sizes_written_back_narrow_results_and_new_flags_are_shown_as_the_kernel_means_them() {
    assert_shown(&[&program("written_back")]);
}

#[test]
fn only_a_real_descriptor_is_named_and_from_the_table_of_its_own_process() {
    let (trace, run) = text_trace("--format strace -y", &[&program("other_descriptors")]);
    assert_lines(&trace, &run.stdout);
}

#[test]
fn untouched_memory_is_shown_and_a_call_comes_before_its_signal() {
    let options = "--format strace -e write,unlinkat";
    let (trace, run) = text_trace(options, &[&program("untouched_pages")]);
    assert_lines(&trace, &run.stdout);
    let second = trace.lines().nth(1);
    assert!(second.is_some_and(|it| it.contains("SIGPIPE")), "{trace}");
}

mod host {
    use super::*;

    #[test]
    fn a_filter_for_descriptors_passes_over_indexes_and_those_of_other_processes() {
        let options = "-e kcmp,io_uring_enter,io_uring_register --trace-fds 0";
        let trace = trace(options, &[&program("other_descriptors")]);
        assert_eq!(trace.names(), ["io_uring_enter"]);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_narrow_error_counts_as_a_failure_and_an_x32_call_has_no_name() {
        let command = program("written_back");
        let failed = trace("-Z -e modify_ldt", &[&command]);
        assert_eq!(failed.call("modify_ldt")["ret"], -1);
        let all = trace("", &[&command]);
        assert_eq!(all.calls("syscall_0x40000027").len(), 1);
    }

    #[test]
    fn a_signal_is_still_shown_when_its_call_is_filtered_out() {
        let trace = trace("-z -e write", &[&program("untouched_pages")]);
        assert_eq!(trace.of("signal").len(), 1);
    }

    #[test]
    fn an_address_that_is_returned_can_be_joined_to_a_later_argument() {
        let trace = trace("-e mmap,mprotect,brk", &[&program("untouched_pages")]);
        let mapped = trace.call_where("mmap", |call| call["args"]["prot"][0] == "PROT_NONE");
        let start = address(&mapped["ret_addr"]);
        let middle = start + mapped["args"]["length"].as_i64().unwrap() / 3;
        let changed = trace.call_where("mprotect", |call| address(&call["args"]["addr"]) == middle);
        assert!(mapped["ret"] == start && changed.get("ret_addr").is_none());
        let grown = trace.calls("brk")[0];
        assert_eq!(grown["ret"], address(&grown["ret_addr"]));
    }

    #[test]
    fn ipv6_counters_agree_with_proc() {
        let script = "ip link set lo up; bash -c 'echo hello >/dev/udp/::1/9'; ip -s link; cat /proc/net/dev_snmp6/lo";
        let (trace, run) = text_trace("-v -e recvmsg", &["unshare", "-n", "sh", "-c", script]);
        let counters = trace.rsplit_once("IFLA_INET6_STATS").unwrap().1;
        let counters = counters.split_once("IFLA_INET6_ICMP6STATS").unwrap().0;
        // A kernel whose order is not known has no names, rather than wrong ones.
        for (ours, theirs) in [
            ("OUTOCTETS", "Ip6OutOctets"),
            ("NOECTPKTS", "Ip6InNoECTPkts"),
            ("OUTFORWDATAGRAMS", "Ip6OutForwDatagrams"),
        ] {
            let value = line_with(&run.stdout, theirs).split_whitespace().last();
            let name = format!("[IPSTATS_MIB_{ours}]=");
            let shown = if counters.contains("IPSTATS") {
                &name
            } else {
                " "
            };
            assert!(
                counters.contains(&format!("{shown}{},", value.unwrap())),
                "{name} {counters}"
            );
        }
    }
}
