//! Decoding on several threads gives the same output as decoding on one.

use crate::{harness::*, recording::record};

#[test]
fn a_busy_trace_has_every_call_in_order() {
    let trace = trace("-e lseek", &[&program("load"), "threads", "64"]);
    let mut last = std::collections::HashMap::new();
    for call in trace.calls("lseek") {
        let offset = call["args"]["offset"].as_i64();
        assert!(
            last.insert(call["tid"].as_i64(), offset) < Some(offset),
            "{call}"
        );
    }
    assert_eq!(trace.calls("lseek").len() as i64, trace.fact("calls"));
}

mod host {
    use super::*;

    #[test]
    fn a_replay_has_the_same_bytes_on_one_cpu_and_on_all() {
        assert!(
            std::thread::available_parallelism().unwrap().get() > 1,
            "it takes two CPUs"
        );
        let scratch = Scratch::new();
        let work = "for round in 1 2 3 4; do tar -c /usr/include/linux 2>&- | wc -c; env true $(seq 5000); done";
        let (file, _) = record(&scratch, "data", "--syscalls --sched", &["sh", "-c", work]);
        shell(&format!(
            "head -c $(($(stat -c %s {file}) * 2 / 3)) {file} >{file}.cut"
        ))
        .succeeded();
        for options in [
            "--json",
            "--json -yy --identify",
            "-r -yy -i -e write=1",
            "-Z",
            "-P /usr/include/linux/netfilter",
            "--json --max-events 9000",
        ] {
            for input in [&file, &format!("{file}.cut")] {
                let sum = |wrapper| {
                    shell(&format!(
                        "{wrapper} $RTRACE script {options} -i {input} | cksum"
                    ))
                    .succeeded()
                    .stdout
                };
                assert_eq!(sum("taskset -c 0"), sum(""), "{options} {input}");
            }
        }
    }
}
