//! Fits the line of a syscall to a terminal.

use super::{
    options::TimelineOptions,
    rows::{Duration, Rows, width},
};
use crate::{
    event::{contract::TextContext, syscall},
    value::text::TextStyle,
};
use rtrace_model::Syscall;

/// The parts of a line, whose buffers are reused.
#[derive(Default)]
pub struct LineParts {
    pub text: Vec<u8>,
    pub duration: Vec<u8>,
}

/// Writes the call in strace's notation if there is room for that, and otherwise in the shorter one.
pub fn fit(
    mut rows: Rows<'_>,
    call: &Syscall<'_>,
    LineParts { text, duration }: &mut LineParts,
    options: TimelineOptions,
    context: &TextContext,
) {
    let whole = context.look.style;
    let brief = TextStyle {
        is_brief: true,
        shortens_buffers: options.shortens_buffers,
        ..whole
    };
    let render = |text: &mut Vec<u8>, room, write: &dyn Fn(&mut Vec<u8>, TextStyle)| {
        text.clear();
        write(text, whole);
        if options.shortens_calls && text.len() > room && width(text) > room {
            text.clear();
            write(text, brief);
        }
    };
    let duration = Duration::new(call.took, duration, context);
    render(text, rows.room_for_call(), &|out, style| {
        syscall::write_call(out, call, context, style)
    });
    rows.wrap(text);
    let room = match rows.room() {
        // The result may have to move to another row, but not for the sake of its description.
        0..16 => 0,
        room => room.min(rows.room_for_result(&duration)),
    };
    render(text, room, &|out, style| {
        syscall::write_result(out, call, style)
    });
    rows.result(text, &duration);
    text.clear();
    syscall::write_off_cpu_and_faults(text, call);
    rows.end(&duration, text, context);
}
