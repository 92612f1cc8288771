//! An event as a viewer's timeline shows it: a named span or instant, with a line of detail.

use rtrace_model::{Event, Nanos, Notice, NoticeBoard, Task, failure::printable};

/// The strings are escaped as for a terminal.
pub struct Mark {
    /// The event's JSON type.
    pub category: &'static str,
    pub name: String,
    pub detail: String,
    pub began: Nanos,
    pub ended: Nanos,
    /// It goes on beside whatever its thread does next, so it need not nest with that.
    pub is_asynchronous: bool,
    /// The thread that brought it about, as it began.
    pub caused_by: Option<Task>,
}

impl Mark {
    /// An instant at `time` for each notice so far.
    pub fn of_notices(time: Nanos) -> Vec<Self> {
        let mark = |notice: Notice| Self {
            category: "notice",
            name: printable(&format!("notice: {}", notice.code())),
            detail: printable(&notice.to_string()),
            began: time,
            ended: time,
            is_asynchronous: false,
            caused_by: None,
        };
        NoticeBoard::current().all().into_iter().map(mark).collect()
    }

    /// It spans the whole event.
    pub fn new(event: &Event<'_>, name: &str, detail: &[u8]) -> Self {
        Self {
            category: event.kind.event_type().map_or("lost", |it| it.name()),
            name: printable(name),
            detail: printable(&String::from_utf8_lossy(detail)),
            began: event.began.min(event.ended),
            ended: event.ended,
            is_asynchronous: false,
            caused_by: None,
        }
    }
}
