//! asyncio's tasks.

mod chain;
mod layout;
mod lister;
mod objects;

pub use lister::AsyncioLister;
