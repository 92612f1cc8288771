//! What the exports hold.
