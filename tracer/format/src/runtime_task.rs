//! The task that a runtime was running at an event, as text and as JSON.

use std::sync::LazyLock;

use crate::{
    json::member_schema::{
        JsonType::{self, Address, Boolean, Integer, Word},
        Member, always, maybe,
    },
    value::{digits, escape},
};
use rtrace_model::{RuntimeTask, TaskLabel, TaskRuntime};

/// Appends a line such as `in goroutine 18, started by goroutine 1`.
pub fn line(out: &mut Vec<u8>, task: &RuntimeTask) {
    let mut part = |words: &str, label: Option<&TaskLabel>| {
        let Some(label) = label else { return };
        out.extend([words, task.runtime.noun(), " "].concat().as_bytes());
        match (label.id, label.name) {
            (Some(id), _) => {
                out.extend(task.runtime.default_name().unwrap_or_default().as_bytes());
                digits::decimal(out, id);
            }
            (None, Some(name)) => {
                out.push(b'"');
                escape::text(out, name.bytes());
                out.extend(if name.is_cut() { "\"..." } else { "\"" }.as_bytes());
            }
            (None, None) => digits::address(out, label.address.unwrap_or_default()),
        }
    };
    part("      in ", Some(&task.own));
    part(", started by ", task.started_by());
    part(", awaited by ", task.awaited_by());
    out.push(b'\n');
}

/// Adds the member `task` to an open object.
pub fn json(out: &mut Vec<u8>, task: &RuntimeTask) {
    out.extend(
        [",\"task\":{\"runtime\":\"", task.runtime.name(), "\""]
            .concat()
            .as_bytes(),
    );
    members(out, task.runtime, &task.own);
    for (key, label) in [
        ("started_by", task.started_by()),
        ("awaited_by", task.awaited_by()),
    ] {
        if let Some(label) = label {
            out.extend([",\"", key, "\":"].concat().as_bytes());
            // A label has at least one member, whose comma becomes the opening brace.
            let start = out.len();
            members(out, task.runtime, label);
            out[start] = b'{';
            out.push(b'}');
        }
    }
    out.push(b'}');
}

fn members(out: &mut Vec<u8>, runtime: TaskRuntime, label: &TaskLabel) {
    if let Some(id) = label.id {
        out.extend_from_slice(b",\"id\":");
        digits::decimal(out, id);
        if let Some(prefix) = runtime.default_name() {
            out.extend(format!(",\"name\":\"{prefix}{id}\"").as_bytes());
        }
    } else if let Some(name) = label.name {
        out.extend_from_slice(b",\"name\":");
        escape::json_string(out, name.bytes());
        if name.is_cut() {
            out.extend_from_slice(b",\"name_cut\":true");
        }
    }
    if let Some(address) = label.address {
        out.extend_from_slice(b",\"addr\":\"");
        digits::address(out, address);
        out.push(b'"');
    }
}

/// The description of a `runtime` member.
pub fn runtime_member() -> Member {
    static ABOUT: LazyLock<String> = LazyLock::new(|| {
        let names = TaskRuntime::ALL.map(TaskRuntime::name);
        format!("What schedules the task: {}", names.join(" or "))
    });
    always("runtime", Word, &ABOUT)
}

#[rustfmt::skip]
pub fn schema() -> Member {
    let label = || vec![
        maybe("id", Integer, "The runtime's number for the task, which the process never uses again. A task that was given a name has none"),
        maybe("name", Word, "The task's name, if it is ASCII"),
        maybe("name_cut", Boolean, "The name was truncated"),
        maybe("addr", Address, "The address of the task's object. A later task may have the same one"),
    ];
    let related = vec![
        maybe("started_by", JsonType::Object(label()), "The task that created this one, if the runtime records that"),
        maybe("awaited_by", JsonType::Object(label()), "A task that is waiting for this one to finish. It need not have created it"),
    ];
    let members = [vec![runtime_member()], label(), related].concat();
    maybe("task", JsonType::Object(members), "With -k: the goroutine or asyncio task that the thread was running")
}
