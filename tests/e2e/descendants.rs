//! `-p` on a process that has children already.
