//! Timestamps follow the wall clock when it is set during a trace.

mod guest {
    use crate::harness::*;

    #[test]
    #[ignore = "needs a guest"]
    fn times_follow_the_wall_clock_when_it_is_stepped() {
        require_guest();
        const SECOND: i64 = 1_000_000_000;
        let mut puppet = Puppet::start();
        let live = Live::attach(&format!("-e trace=close,read -p {}", puppet.pid()));
        let spans = [0, 86_400, -86_400].map(|step| {
            shell(&format!("date -s @{}", now() / SECOND + step)).succeeded();
            // The kernel tells rtrace that the clock was set, but not when. So let rtrace run
            // before the next event.
            std::thread::sleep(std::time::Duration::from_secs(1));
            let before = now();
            puppet.mark();
            before - SECOND..now() + SECOND
        });
        puppet.finish();
        let trace = live.finish().complete();
        assert_eq!(trace.marks().len(), spans.len());
        for (mark, span) in trace.marks().into_iter().zip(spans) {
            assert!(span.contains(&began(mark)), "{mark} is not in {span:?}");
        }
        for length in trace
            .calls("read")
            .iter()
            .filter_map(|call| call["dur_ns"].as_i64())
        {
            assert!((0..3600 * SECOND).contains(&length));
        }
    }
}
