//! What names a descriptor, a path or a sender.
