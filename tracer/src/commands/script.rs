//! `rtrace script`

use anyhow::Result;
use rtrace_ebpf::record::kind;

use super::{
    flags::view::{FormatName, View},
    reading,
    record::flags::ScriptFlags,
    view,
};
use crate::{
    decode::EventDecoder,
    failure::warn,
    files::recording::CapturedDetail,
    model::{Nanos, Record, RecordSink},
    syscall::Detail,
    writer::destination::OutputName,
};

pub fn run(options: ScriptFlags) -> Result<u8> {
    let mut view = options.view.settle(FormatName::Timeline)?;
    // There is no command here whose own output the trace must keep out of.
    if view.place == OutputName::Stderr {
        view.place = OutputName::Stdout;
    }
    let output = match &view.place {
        OutputName::File { path, .. } => Some(path.as_path()),
        _ => None,
    };
    let file = reading::open(
        &options.input,
        output.is_some() || view.summary.is_some_and(|it| it.only),
    )?;
    reading::check_apart(output, file.path())?;
    view.hint.iter().for_each(warn);
    match file.captured() {
        Some(captured) => limit(&mut view, captured),
        None if view.summary.is_some() || view.filter.calls.is_some() => {
            warn(format_args!(
                "{} has no calls; try: record --syscalls",
                file.path().display()
            ));
        }
        None => {}
    }
    let sink = view::open(&view, file.run(), &Default::default(), |_| Ok(()))?;
    let mut thinned = Thinned {
        samples: !options.no_samples,
        stacks: !options.no_stacks,
        next: EventDecoder::new(file.run(), view.detail.clone(), sink),
    };
    file.feed(&mut thinned)?;
    Ok(0)
}

/// What was not captured would otherwise show as unreadable.
fn limit(view: &mut View, captured: CapturedDetail) {
    let (detail, kept) = (&mut view.detail, captured.string_limit);
    if detail.string_limit > kept && detail.string_limit != Detail::default().string_limit {
        warn(format_args!(
            "only {kept} bytes of each buffer were recorded; try: record -s {}",
            detail.string_limit
        ));
    }
    if detail.verbose && !captured.verbose {
        warn("whole structures were not recorded; try: record -v");
    }
    if !detail.dump_reads.is_empty() || !detail.dump_writes.is_empty() {
        warn(format_args!(
            "dumps stop at the {kept} bytes of each buffer that were recorded"
        ));
    }
    detail.string_limit = detail.string_limit.min(kept);
    detail.verbose &= captured.verbose;
}

/// Passes on only what was asked for.
struct Thinned<C> {
    samples: bool,
    stacks: bool,
    next: C,
}

impl<C: RecordSink> RecordSink for Thinned<C> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if record.header.kind == kind::SAMPLE && !self.samples {
            return Ok(());
        }
        let stack = record.stack.filter(|_| self.stacks);
        self.next.record(&Record { stack, ..*record })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.next.finish(now)
    }
}
