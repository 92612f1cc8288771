//! asyncio's tasks.

mod chain;
mod finder;
mod interpreters;
mod layout;
mod lister;
mod modules;
mod objects;
mod waiting;
#[cfg(test)]
mod tests;

pub use finder::AsyncioFinder;
pub use lister::AsyncioLister;
