//! Notices: messages that qualify an answer, such as "these frames have no names".
//!
//! Any stage, on any thread, raises a notice without being given a place to send it, much as it
//! would write to a log. The notice is printed on stderr and kept on a [`NoticeBoard`], from which
//! JSON, recordings and exports take it. A lost event is no notice: it travels with the events.

use std::{
    cell::RefCell,
    fmt,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use serde_derive::{Deserialize, Serialize};

use crate::failure;

/// Bytes of each text of a notice. Escaped, the three still fit a JSON line of 16 KiB.
const LONGEST_TEXT: usize = 1 << 10;
/// A board keeps this many notices. Later ones reach only stderr, and a last notice says so.
pub const MOST_NOTICES: usize = 1000;

/// A recording stores a notice as JSON, under these names.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Notice {
    /// A name in snake case for scripts to test. It never changes, and docs/notices.md lists it.
    code: String,
    message: String,
    /// What to type or change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

/// The notices of one answer, in order and without repeats. Clones share them.
#[derive(Clone, Default)]
pub struct NoticeBoard(Arc<Mutex<Vec<Notice>>>);

static PROCESS_BOARD: LazyLock<NoticeBoard> = LazyLock::new(NoticeBoard::default);

thread_local! {
    static THREAD_BOARD: RefCell<NoticeBoard> = RefCell::new(PROCESS_BOARD.clone());
}

impl Notice {
    /// The kind of record that holds a notice in a recording.
    pub const KIND: u16 = 259;

    pub fn new(code: &'static str, message: impl fmt::Display) -> Self {
        Self {
            code: code.into(),
            message: message.to_string(),
            remedy: None,
        }
    }

    /// A notice about an error that rtrace carries on after, with that error's cause and remedy.
    pub fn of_error(code: &'static str, error: &anyhow::Error) -> Self {
        Self {
            remedy: failure::remedy(error).map(str::to_owned),
            ..Self::new(code, failure::cause(error))
        }
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.remedy = Some(remedy.to_string());
        self
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    /// Posts the notice and prints it, unless the same one has been posted before.
    pub fn raise(self) {
        if self.post() {
            failure::warn(self);
        }
    }

    /// As [`Self::raise`], but `-q` keeps the notice off stderr.
    pub fn raise_unless_quiet(self, is_quiet: bool) {
        if self.post() && !is_quiet {
            failure::warn(self);
        }
    }

    /// Puts the notice on this thread's board without printing it, and returns whether it is new.
    /// An output takes what is posted before it is finished.
    pub fn post(&self) -> bool {
        let (board, notice) = (NoticeBoard::current(), self.shortened());
        let mut notices = board.notices();
        if notices.contains(&notice) {
            return false;
        }
        match notices.len() {
            ..MOST_NOTICES => notices.push(notice),
            MOST_NOTICES => notices.push(Self::new(
                "too_many_notices",
                format!("notices after the first {MOST_NOTICES} are printed only on stderr"),
            )),
            _ => {}
        }
        true
    }

    fn shortened(&self) -> Self {
        let cut = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        Self {
            code: cut(&self.code, 64),
            message: cut(&self.message, LONGEST_TEXT),
            remedy: self.remedy.as_deref().map(|it| cut(it, LONGEST_TEXT)),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(formatter, "{}; try: {remedy}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl NoticeBoard {
    /// The board that this thread posts on: the process's own, unless it is inside [`Self::enter`].
    pub fn current() -> Self {
        THREAD_BOARD.with_borrow(Self::clone)
    }

    /// A new board that starts with this one's notices, for one of several answers that a process
    /// makes at once.
    #[must_use]
    pub fn branch(&self) -> Self {
        Self(Arc::new(Mutex::new(self.all())))
    }

    /// Runs `work` with this as the thread's board.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = THREAD_BOARD.replace(self);
        let result = work();
        THREAD_BOARD.set(outer);
        result
    }

    pub fn all(&self) -> Vec<Notice> {
        self.notices().clone()
    }

    fn notices(&self) -> MutexGuard<'_, Vec<Notice>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives a streaming output each notice of a board once, from the first.
pub struct NoticeReader {
    board: NoticeBoard,
    taken: usize,
}

impl Default for NoticeReader {
    /// Reads this thread's board.
    fn default() -> Self {
        Self {
            board: NoticeBoard::current(),
            taken: 0,
        }
    }
}

impl NoticeReader {
    /// The notices that were posted since the last call.
    pub fn take(&mut self) -> Vec<Notice> {
        let new = self.board.notices()[self.taken..].to_vec();
        self.taken += new.len();
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(notices: Vec<Notice>) -> Vec<String> {
        notices.into_iter().map(|it| it.code).collect()
    }

    #[test]
    fn a_reader_gets_each_distinct_notice_once() {
        NoticeBoard::default().enter(|| {
            assert!(Notice::new("early", "a").post());
            let mut reader = NoticeReader::default();
            assert!(!Notice::new("early", "a").post());
            assert_eq!(codes(reader.take()), ["early"]);
            Notice::new("late", "b").post();
            assert_eq!(codes(reader.take()), ["late"]);
            assert_eq!(reader.take(), []);
        });
    }

    #[test]
    fn a_branch_has_the_earlier_notices_and_keeps_its_own_to_itself() {
        NoticeBoard::default().enter(|| {
            Notice::new("shared", "").post();
            let branch = NoticeBoard::current().branch();
            branch.clone().enter(|| Notice::new("own", "").post());
            assert_eq!(codes(branch.all()), ["shared", "own"]);
            assert_eq!(codes(NoticeBoard::current().all()), ["shared"]);
        });
    }

    #[test]
    fn a_board_is_bounded_and_says_so() {
        let board = NoticeBoard::default();
        let post = |at| Notice::new("many", format!("{at}{}", "é".repeat(900))).post();
        assert!(board.clone().enter(|| (0..MOST_NOTICES + 5).all(post)));
        let all = board.all();
        assert_eq!(all.len(), MOST_NOTICES + 1);
        assert_eq!(all[MOST_NOTICES].code, "too_many_notices");
        assert!(all.iter().all(|it| it.message.len() <= LONGEST_TEXT));
    }
}
