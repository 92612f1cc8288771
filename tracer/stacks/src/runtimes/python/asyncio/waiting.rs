//! Tells a task that waits from one that is ready to run, and labels it as the engines do.

use super::{
    layout::TaskLayout,
    objects::{Objects, TYPE},
};
use rtrace_model::{SuspendedTask, TaskLabel, TaskName, TaskRuntime};

const RUNTIME: TaskRuntime = TaskRuntime::Asyncio;

/// `Some` if the task still has this coroutine, and awaits a future that is not done. The class
/// `Task` that is written in Python gives `None`, since no event names its tasks.
pub fn waiting_task(objects: &Objects<'_>, task: u64, coroutine: u64) -> Option<SuspendedTask> {
    let memory = objects.memory;
    let native = objects.base_named(memory.word(task, TYPE)?, "_asyncio.Task")?;
    let layout = TaskLayout::of(objects.minor(), native.size)?;
    // The future that a task awaits is the word before its coroutine, and its name the word after.
    let fields = memory.exactly(task, layout.coroutine - 8, 24)?;
    let future = fields
        .word(0)
        .filter(|_| fields.word(8) == Some(coroutine))?;
    objects
        .is_instance(future, "_asyncio.Future")
        .then_some(())?;
    // A task is a future too, so both have their state at one offset.
    (memory.exactly(future, layout.state, 4)?.int(0)? == 0).then_some(())?;
    let label = label_of(objects, task, fields.word(16)?)?;
    Some(SuspendedTask {
        runtime: RUNTIME,
        id: label.id,
        address: label.address,
        creator: None,
    })
}

/// From 3.12 a task holds only the number of its default name, until that name is asked for.
fn label_of(objects: &Objects<'_>, task: u64, name: u64) -> Option<TaskLabel> {
    if objects.minor() < 12 || !objects.is_instance(name, "int") {
        let text = objects.string(name).unwrap_or_default();
        return TaskLabel::new(RUNTIME, 0, task, TaskName::new(text.as_bytes(), text.len()));
    }
    // An integer has its number of digits above three bits of flags, and then digits of 30 bits.
    let fields = objects.memory.exactly(name, 16, 16)?;
    let digit = |offset| fields.int(offset).map(|it| u64::from(it.cast_unsigned()));
    let number = match fields.word(0)? >> 3 {
        1 => digit(8)?,
        2 => digit(12)? << 30 | digit(8)?,
        _ => 0,
    };
    TaskLabel::new(RUNTIME, number, task, None)
}
