//! Any bytes as the records of a trace, through the decoder and into each format.

#![no_main]

use anyhow::Result;
use rtrace_decode::EventDecoder;
use rtrace_format::{
    Format,
    columns::LineOptions,
    json_lines::JsonFormat,
    strace::StraceFormat,
    timeline::{TimelineFormat, TimelineOptions},
};
use rtrace_model::{Abi, Descriptors, Detail, Event, EventSink, Frames, Nanos, RecordSink, Run};

struct Checked {
    texts: [Box<dyn Format>; 2],
    json: JsonFormat,
}

impl EventSink for Checked {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let mut out = Vec::new();
        for format in &mut self.texts {
            format.event(&mut out, event);
        }
        let text = str::from_utf8(&out).expect("text is UTF-8");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
        out.clear();
        self.json.event(&mut out, event);
        for line in out.split_inclusive(|byte| *byte == b'\n') {
            serde_json::from_slice::<serde_json::Value>(line).expect("a line is JSON");
        }
        Ok(())
    }

    fn pause(&mut self, _: Nanos) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choices, rest)) = bytes.split_first() else {
        return;
    };
    let run = Run {
        sources: None,
        tracepoints: Vec::new(),
        id: String::new(),
        host: String::new(),
        kernel: String::new(),
        abi: [Abi::X86_64, Abi::Aarch64][usize::from(choices & 1)],
        began: Nanos(1),
        wall: Nanos(1),
        sampled: vec!["cycles".into()],
    };
    let detail = Detail {
        verbose: choices & 2 != 0,
        descriptors: [Descriptors::Off, Descriptors::Endpoints][usize::from(choices >> 2 & 1)],
        ..Detail::default()
    };
    let mut look = LineOptions::default();
    look.style.descriptors = detail.descriptors;
    let on_terminal = LineOptions {
        width: (choices & 8 != 0).then_some(80),
        ..look
    };
    let sink = Checked {
        texts: [
            Box::new(TimelineFormat::new(
                &run,
                on_terminal,
                TimelineOptions::FOR_READING,
            )),
            Box::new(StraceFormat::new(&run, look)),
        ],
        json: JsonFormat::new(&run, &detail, detail.descriptors),
    };
    let mut timeline = EventDecoder::new(&run, detail, sink);
    for record in (Frames { rest }) {
        timeline.record(&record).expect("the sink never fails");
    }
});
