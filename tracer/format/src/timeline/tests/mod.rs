//! Tests of the timeline on made-up events.

mod faults;
mod frames;

use anyhow::Result;

use super::*;
use rtrace_analysis::sketch::{Trace, call, play, run, thread};
use rtrace_model::EventSink;

/// A timeline that collects its text.
struct Page {
    format: TimelineFormat,
    text: Vec<u8>,
}

impl Page {
    fn new(width: Option<usize>) -> Self {
        let look = LineOptions {
            width,
            ..LineOptions::default()
        };
        Self {
            format: TimelineFormat::new(&run(), look, TimelineOptions::FOR_READING),
            text: Vec::new(),
        }
    }

    fn lines(&self) -> Vec<&str> {
        str::from_utf8(&self.text).unwrap().lines().collect()
    }
}

impl EventSink for &mut Page {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.format.event(&mut self.text, event);
        Ok(())
    }

    fn finish(&mut self, _: Nanos, wall: Nanos) -> Result<()> {
        self.format.end(&mut self.text, wall);
        Ok(())
    }
}

fn page(width: Option<usize>, script: impl FnOnce(&mut Trace<'_>)) -> Page {
    let mut page = Page::new(width);
    play(&mut page, 1000, script);
    page
}

#[test]
fn a_narrow_terminal_shows_as_much_of_a_thread_as_tells_it_apart() {
    let (main, worker, mut other) = (thread(7, 7), thread(7, 8), thread(9, 9));
    other.comm.0[..12].copy_from_slice(b"long-running");
    let page = page(Some(80), |trace| {
        for task in [&main, &main, &worker, &main, &other, &main] {
            trace.call(task, 1..1, call("sync"));
        }
    });
    let starts = page
        .lines()
        .into_iter()
        .map(|it| it.split_once("sync").unwrap().0);
    assert_eq!(
        Vec::from_iter(starts),
        [
            "0.001 app/7 ",
            "0.001 ",
            "0.001 8 ",
            "0.001 7 ",
            "0.001 long-ru…/9 ",
            "0.001 app/7      "
        ]
    );
}

#[test]
fn no_row_is_too_wide_and_nothing_is_lost_at_any_width() {
    let script = |trace: &mut Trace<'_>| {
        for count in 0..12 {
            let long =
                (0..count / 2).fold(call("prctl"), |it, n| it.with("n", 1 << (12 * n + count)));
            trace.call(
                &thread(1, 1),
                5..9,
                long.blocked(count % 2).returning(1 << (4 * count)),
            );
        }
    };
    let in_file = page(None, script);
    for width in 40..200 {
        let page = page(Some(width), script);
        let rows = page.lines();
        assert!(
            rows.iter().all(|it| it.chars().count() <= width),
            "{rows:#?}"
        );
        assert!(rows.iter().all(|it| !it.ends_with(' ')), "{rows:#?}");
        let joined = Vec::from_iter(rows.iter().flat_map(|it| it.split_whitespace())).join(" ");
        for line in in_file.lines() {
            let call = line
                .find("prctl")
                .map(|start| &line[start..line.find(" <").unwrap()]);
            assert!(
                call.is_none_or(|it| joined.contains(&format!("{it} "))),
                "{line} in {rows:#?}"
            );
        }
        assert_eq!(joined.matches(" 4.0 ms").count(), 12, "{rows:#?}");
    }
}

#[test]
fn a_string_is_never_broken() {
    let mut out = b"0.001 ".to_vec();
    let text = br#"open("/a folder, with \"commas, and\" spaces", O_RDONLY)"#;
    Rows::new(&mut out, (0, 0), Screen::new(40).unwrap()).wrap(text);
    assert!(memchr::memmem::find(&out, &text[..46]).is_some());
}

#[test]
fn a_threads_exit_does_not_read_as_the_end_of_its_process() {
    let page = page(None, |trace| {
        trace.exit(&thread(1, 2), 1);
        trace.kill(&thread(1, 3), 1, libc::SIGSEGV);
        trace.exit(&thread(1, 1), 1);
    });
    let words = page
        .lines()
        .into_iter()
        .map(|it| it.split_once(DOT).unwrap().1);
    assert_eq!(
        Vec::from_iter(words),
        ["thread ended", "thread killed by SIGSEGV", "exited with 0"]
    );
}
