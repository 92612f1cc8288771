//! What is counted for every file, peer and program, and the limit on their memory.

use std::rc::Rc;

use rtrace_model::Errno;

/// A path or an address, as bytes from the traced program.
pub type Name = Rc<[u8]>;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub errors: Vec<ErrorCount>,
    /// How many descriptors were still open when their process or the trace ended.
    pub left_open: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ErrorCount {
    /// The syscall's name.
    pub call: &'static str,
    pub errno: Errno,
    pub count: u64,
    /// The call would have changed the file, so an absent path is not just a search that missed.
    pub is_change: bool,
}

impl Usage {
    /// A damaged recording could give one name thousands of different errors.
    const MOST_ERRORS: usize = 16;

    pub fn transfer(&mut self, is_write: bool, bytes: u64) {
        let total = match is_write {
            true => &mut self.written_bytes,
            false => &mut self.read_bytes,
        };
        *total = total.saturating_add(bytes);
    }

    pub fn fail(&mut self, error: ErrorCount) {
        let key = |it: &ErrorCount| (it.call, it.errno, it.is_change);
        if let Some(known) = self.errors.iter_mut().find(|it| key(it) == key(&error)) {
            known.count += error.count;
        } else if self.errors.len() < Self::MOST_ERRORS {
            self.errors.reserve_exact(1);
            self.errors.push(error);
        }
    }

    pub fn add(&mut self, other: Self) {
        self.transfer(false, other.read_bytes);
        self.transfer(true, other.written_bytes);
        self.left_open += other.left_open;
        other.errors.into_iter().for_each(|error| self.fail(error));
    }
}

/// How much a new name adds to the answer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Worth {
    /// It was only read or looked for, or the user's filters leave its call out.
    Low,
    High,
}

/// The memory for names. Its last quarter is kept for those of high worth, so that a walk over a
/// whole disk cannot crowd out a later write.
pub struct Budget {
    whole: usize,
    used: usize,
    /// How often a name was refused.
    pub refused: u64,
}

impl Budget {
    /// What a name's counts and its place in a table take, besides its own bytes.
    const OVERHEAD: usize = 256;

    pub fn new(whole: usize) -> Self {
        Self {
            whole,
            used: 0,
            refused: 0,
        }
    }

    pub fn admits(&mut self, bytes: usize, worth: Worth) -> bool {
        let limit = match worth {
            Worth::Low => self.whole / 4 * 3,
            Worth::High => self.whole,
        };
        let used = self.used + bytes + Self::OVERHEAD;
        match used <= limit {
            true => self.used = used,
            false => self.refused += 1,
        }
        used <= limit
    }
}
