//! What is known about one path, and what that amounts to at the end of the run.

use super::usage::{Name, Usage};

#[derive(Clone, Debug, Default)]
pub struct TouchedFile {
    pub usage: Usage,
    pub actions: Actions,
    pub is_folder: bool,
    /// The former path of the file that is here now.
    pub renamed_from: Option<Name>,
    /// Whether there was something at this path before the run first changed it.
    pub(super) existed: Option<bool>,
    pub(super) exists: Option<bool>,
    /// What is here was made during the run.
    pub(super) is_new: bool,
    /// What is here may have been made during the run, so it has no certain `origin`.
    pub(super) may_be_new: bool,
    /// Something was moved to or from this path. If that was a folder, the paths below it changed
    /// without a syscall of their own.
    pub(super) has_moved: bool,
    /// A folder above has moved, so `exists` is out of date, and no later news tells of `existed`.
    pub(super) is_stale: bool,
    /// The first path of a file that is older than the run and was moved here.
    pub(super) origin: Option<Name>,
}

/// A set of the things that were done to a file.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Actions(u16);

impl Actions {
    pub const NONE: Self = Self(0);
    pub const OPENED: Self = Self(1);
    pub const READ: Self = Self(1 << 1);
    pub const LISTED: Self = Self(1 << 2);
    pub const MAPPED: Self = Self(1 << 3);
    /// Opened with `O_CREAT` and found empty, with no sign of whether it was there before.
    pub const MAYBE_MADE: Self = Self(1 << 4);
    pub const MADE: Self = Self(1 << 5);
    pub const WRITTEN: Self = Self(1 << 6);
    pub const RESIZED: Self = Self(1 << 7);
    pub const MAPPED_WRITABLE: Self = Self(1 << 8);
    pub const ATTRIBUTES: Self = Self(1 << 9);
    pub const MOVED_IN: Self = Self(1 << 10);
    pub const MOVED_OUT: Self = Self(1 << 11);
    pub const REMOVED: Self = Self(1 << 12);

    pub(super) const READS: Self =
        Self(Self::OPENED.0 | Self::READ.0 | Self::LISTED.0 | Self::MAPPED.0);
    pub(super) const WRITES: Self =
        Self(Self::MAYBE_MADE.0 | Self::WRITTEN.0 | Self::RESIZED.0 | Self::MAPPED_WRITABLE.0);

    pub const NAMES: [(Self, &'static str); 13] = [
        (Self::OPENED, "open"),
        (Self::READ, "read"),
        (Self::LISTED, "list"),
        (Self::MAPPED, "map"),
        (Self::MAYBE_MADE, "open_or_create"),
        (Self::MADE, "create"),
        (Self::WRITTEN, "write"),
        (Self::RESIZED, "truncate"),
        (Self::MAPPED_WRITABLE, "map_writable"),
        (Self::ATTRIBUTES, "set_attributes"),
        (Self::MOVED_IN, "move_in"),
        (Self::MOVED_OUT, "move_out"),
        (Self::REMOVED, "delete"),
    ];

    /// Whether the two sets share an action.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[must_use]
    pub(super) fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What the run did to a path, all told.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Effect {
    /// Nothing was here before, and something new is now.
    Created,
    /// Written to or replaced. It may also be new, where the trace cannot tell.
    Written,
    /// A file that is older than the run was moved here.
    Renamed,
    Deleted,
    /// Only its mode, owner, times or extended attributes were set.
    Attributes,
    /// Nothing was here before the run, and nothing is now.
    Temporary,
    /// Written or moved here and now gone, with no sign of whether the path was free before.
    Discarded,
    /// Opened, read, listed or mapped, and not changed.
    Read,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Written => "written",
            Self::Renamed => "renamed",
            Self::Deleted => "deleted",
            Self::Attributes => "attributes",
            Self::Temporary => "temporary",
            Self::Discarded => "discarded",
            Self::Read => "read",
        }
    }
}

impl TouchedFile {
    /// `None` if every call on the path failed.
    pub fn effect(&self) -> Option<Effect> {
        use Actions as Did;
        let has = |actions| self.actions.has(actions);
        let has_left = has(Did::REMOVED.with(Did::MOVED_OUT));
        let has_come = has(Did::MADE.with(Did::MOVED_IN));
        let is_gone = self.exists == Some(false);
        Some(match self.existed {
            Some(false) if is_gone && (has_left || has_come || has(Did::WRITES)) => {
                Effect::Temporary
            }
            None if is_gone && has_left => Effect::Discarded,
            _ if is_gone && has_left => Effect::Deleted,
            _ if is_gone && (has_come || has(Did::WRITES)) => Effect::Discarded,
            _ if has(Did::MOVED_IN) && self.origin.is_some() => Effect::Renamed,
            Some(false) if has_come => Effect::Created,
            _ if has_come || has_left || has(Did::WRITES) => Effect::Written,
            _ if has(Did::ATTRIBUTES) => Effect::Attributes,
            _ if has(Did::READS) => Effect::Read,
            _ => return None,
        })
    }

    /// For [`Effect::Renamed`], the path that the file had before the run.
    pub fn origin(&self) -> Option<&Name> {
        self.origin.as_ref()
    }

    /// Whether there was something at this path before the run changed it, if the trace shows that.
    pub fn existed(&self) -> Option<bool> {
        self.existed
    }

    /// Notes whether something is at the path now. Only the first news tells of the time before.
    pub(super) fn observe(&mut self, exists: bool) {
        if self.exists.is_none() && !self.is_stale {
            self.existed = self.existed.or(Some(exists));
        }
        (self.exists, self.is_stale) = (Some(exists), false);
    }

    /// Whether something is at the path now, if that is known.
    pub(super) fn is_there(&self) -> Option<bool> {
        self.exists.filter(|_| !self.is_stale)
    }

    pub(super) fn vacate(&mut self) {
        (self.exists, self.origin, self.renamed_from) = (Some(false), None, None);
        (self.is_new, self.may_be_new) = (false, false);
    }
}
