//! Trees that no real program makes on demand.
