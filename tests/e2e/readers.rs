//! Every reader against every kind of recording.
