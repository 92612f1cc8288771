//! An event as a trace viewer shows it: a named span or instant, with a line of detail.

use rtrace_model::{Event, Nanos, Notice, NoticeBoard, Task, failure::printable};

/// One span or instant. Its strings are escaped as for a terminal.
pub struct Mark {
    /// The event's JSON type.
    pub category: &'static str,
    pub name: String,
    pub detail: String,
    pub began: Nanos,
    pub ended: Nanos,
    /// Whether the span may overlap the thread's later spans without nesting.
    pub is_asynchronous: bool,
    /// The thread that caused the span to begin, such as the waker of a runnable thread.
    pub caused_by: Option<Task>,
}

impl Mark {
    /// An instant at `time` for each notice raised so far.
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

    /// Creates a mark that spans the whole event.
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
