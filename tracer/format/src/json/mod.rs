//! Building blocks for JSON lines, and the types that describe them in the schema.

mod argv;
mod labels;
pub mod member_schema;
pub mod members;
pub mod shared_schema;
mod stream;

pub(crate) use self::stream::{SCHEMA, StreamCounts};
pub use self::{argv::argv, labels::Labels, stream::JsonStream};
