//! `rtrace schema`: describes the JSON output. [`lines()`] lists the members of each type of line,
//! and the members of `args` come from the syscall table.

mod json_schema;
mod lines;
mod opensearch;

pub use self::{
    json_schema::json_schema,
    lines::{calls, circumstances, line, lines, optional_thread, thread},
    opensearch::index_template,
};
