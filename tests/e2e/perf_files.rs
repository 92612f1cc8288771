//! Reading each kind of `perf.data`, compared with what perf reads from it.

mod host {
    use crate::harness::{Scratch, program, shell};
    use serde_json::Value;
    use std::collections::BTreeMap;

    /// Runs a script in `scratch`, and returns its output. It gets a mount namespace of its own,
    /// since perf mounts tracefs.
    fn within(scratch: &Scratch, script: &str) -> String {
        let script = scratch.write("script", script);
        shell(&format!(
            "cd {} && unshare -m sh -e {script}",
            scratch.folder()
        ))
        .succeeded()
        .stdout
    }

    fn samples(scratch: &Scratch, reader: &str) -> Vec<Value> {
        let text = within(scratch, reader);
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        lines.filter(|line| line["type"] == "sample").collect()
    }

    #[test]
    fn each_kind_of_file_has_perfs_totals() {
        let work = format!("{} 100 0 >/dev/null", program("phases"));
        for (options, reader) in [
            (
                "-e cpu-clock -o - sh -c 'WORK' >data",
                "$RTRACE script --json -i data",
            ),
            (
                "-e cpu-clock -g -o - sh -c 'WORK' >data",
                "cat data | $RTRACE script --json -i -",
            ),
            (
                "-e cpu-clock -z -o - sh -c 'WORK' >data",
                "$RTRACE script --json -i data",
            ),
            (
                "-e cpu-clock --threads -o data WORK",
                "$RTRACE script --json -i data",
            ),
            (
                "-e '{cpu-clock,page-faults}:S' -o data WORK",
                "$RTRACE script --json -i data",
            ),
            (
                "-e '{cpu-clock,page-faults}:S' -g -o - sh -c 'exec WORK' >data",
                "$RTRACE script --json -i data",
            ),
            (
                "-e major-faults,cpu-clock,alignment-faults,cs -o data WORK",
                "$RTRACE script --json -i data",
            ),
            (
                "-e sched:sched_switch,page-faults -o - sh -c 'WORK' >data",
                "$RTRACE script --json -i data",
            ),
        ] {
            let scratch = Scratch::new();
            let typed = options.replace("WORK", &work);
            let theirs = within(
                &scratch,
                &format!("perf record -N -q {typed}\nperf script -i data -G -F period,event"),
            );
            let mut totals = [BTreeMap::new(), BTreeMap::new()];
            for line in theirs.lines() {
                let (period, event) = line.trim().split_once(' ').unwrap();
                let event = event.trim().trim_end_matches(':').to_owned();
                *totals[0].entry(event).or_insert(0) += period.parse::<i64>().unwrap();
            }
            for sample in samples(&scratch, reader) {
                let event = sample["event"].as_str().unwrap().to_owned();
                *totals[1].entry(event).or_insert(0) += sample["period"].as_i64().unwrap();
            }
            assert!(
                !totals[0].is_empty() && totals[0] == totals[1],
                "{options}: {totals:?}"
            );
            let report = within(&scratch, "$RTRACE report -i data");
            assert!(report.contains("phases"), "{options}: {report}");
        }
    }

    #[test]
    fn a_tracepoint_has_its_fields() {
        let scratch = Scratch::new();
        let text = within(
            &scratch,
            "perf record -N -q -e sched:sched_process_exec -o data sh -c 'echo $$; exec /bin/true'\n\
             $RTRACE script -i data",
        );
        let pid = text.lines().next().unwrap();
        let hit = crate::harness::line_with(&text, "filename=\"/bin/true\"");
        assert!(hit.contains(&format!("old_pid={pid}")), "{text}");
    }
}
