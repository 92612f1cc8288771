//! asyncio's tasks.

mod chain;
mod finder;
mod interpreters;
mod layout;
mod lister;
mod modules;
mod objects;
#[cfg(test)]
mod tests;
mod waiting;

pub use finder::AsyncioFinder;
pub use lister::AsyncioLister;
