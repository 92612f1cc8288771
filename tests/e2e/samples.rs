//! `--sample`: samples of a perf event among the lines of a trace.

use crate::harness::*;

/// Samples a program that spins in one function. Returns the event's name, the number of samples
/// and the seconds that the program spun.
fn sample(options: &str) -> (String, f64, f64) {
    let trace = trace(&format!("--no-syscalls {options}"), &[&program("burn")]);
    let samples = trace.of("sample");
    assert!(samples.len() >= 5, "{samples:?}");
    assert!(
        samples
            .iter()
            .all(|sample| sample["pid"] == trace.fact("pid"))
    );
    let hot = trace.fact("from")..trace.fact("to");
    // In a busy guest, many samples may land in the kernel, in interrupts that serve other tasks.
    let in_user = samples.iter().filter_map(|sample| {
        let digits = sample["addr"].as_str().unwrap().trim_start_matches("0x");
        i64::from_str_radix(digits, 16).ok()
    });
    let (inside, outside): (Vec<_>, Vec<_>) = in_user.partition(|at| hot.contains(at));
    assert!(
        inside.len() > outside.len().max(2),
        "{inside:x?} are in the loop, and not {outside:x?}"
    );
    let event = samples[0]["event"].as_str().unwrap().to_owned();
    (
        event,
        samples.len() as f64,
        trace.fact("nanos") as f64 / 1e9,
    )
}

#[test]
fn the_clock_is_sampled_at_the_frequency_asked_for() {
    let (event, samples, seconds) = sample("--sample=cpu-clock --freq 200");
    assert_eq!(event, "cpu-clock");
    assert!(
        samples > 25.0 && samples < 200.0 * seconds * 1.5,
        "{samples} in {seconds} s"
    );
}

mod host {
    use super::*;

    #[test]
    fn the_default_is_cycles_where_perf_can_count_them_and_else_the_clock() {
        let perf = shell("perf stat -x, -e cycles true").succeeded();
        let expected = if perf.stderr.contains("<not supported>") {
            "cpu-clock"
        } else {
            "cycles"
        };
        assert_eq!(sample("--sample").0, expected);
    }

    #[test]
    fn a_period_of_the_clock_is_in_nanoseconds() {
        let (_, samples, seconds) = sample("--sample=cpu-clock --period 10000000");
        assert!(
            samples > 12.0 && samples < 100.0 * seconds * 1.5,
            "{samples} in {seconds} s"
        );
    }
}

mod pmu {
    use super::*;

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn cycles_are_sampled_by_overflow_interrupts() {
        require_guest();
        assert_eq!(sample("--sample --period 5000000").0, "cycles");
    }
}
