//! `rtrace list`: the perf events, tracepoints and syscalls of this machine.

pub mod flags;
mod program;

use anyhow::Result;

use super::list::flags::ListFlags;
use rtrace_capture::counters;
use rtrace_format::table::{Align, Layout};
use rtrace_kernel::perf::{Catalog, EventFamily};
use rtrace_model::{Abi, Notice, failure::Failure};
use rtrace_syscall::Classes;
use rtrace_writer::destination::print;

/// One row: a name, its kind, and its aliases, its classes or its file.
type ListedName = [String; 3];

fn write(entries: Vec<ListedName>, last_title: &'static str) -> Result<()> {
    let rows: Vec<_> = entries.into_iter().map(Vec::from).collect();
    let layout = Layout::new(["NAME", "KIND", last_title].map(|title| (title, Align::Left)));
    print(|out| layout.write(&rows, out))
}

pub fn run(list: &ListFlags) -> Result<u8> {
    if let Some(entries) = program::entries(list)? {
        return write(entries, "FILE").map(|()| 0);
    }
    let word = list
        .word
        .as_deref()
        .unwrap_or_default()
        .trim_matches('*')
        .to_lowercase();
    let has_word = |text: &str| text.to_lowercase().contains(&word);
    let catalog = Catalog::system();
    let (mut entries, mut missing) = events(&catalog, has_word);
    match catalog.tracepoint_names() {
        Ok(names) if word.is_empty() => {
            missing.push(format!(
                "{} tracepoints; try: rtrace list tracepoint",
                names.len()
            ));
        }
        Ok(names) => entries.extend(
            names
                .into_iter()
                .map(|name| [name, "tracepoint".into(), String::new()]),
        ),
        Err(error) if has_word("tracepoint") || word.contains(':') => {
            missing.push(format!("{error}; try: sudo"))
        }
        Err(_) => {}
    }
    entries.extend(syscalls());
    entries.retain(|entry| entry.iter().any(|text| has_word(text)));
    if entries.is_empty() && missing.is_empty() {
        let names = catalog.events().into_iter().map(|(_, spec, _)| spec.name);
        let failure = Failure::usage(format!(
            "no event, syscall or class has '{word}' in its name"
        ));
        let names = names.chain(syscalls().map(|[name, ..]| name));
        return Err(failure.remedy("rtrace list").suggest(&word, names).into());
    }
    if !entries.is_empty() {
        write(entries, "ALSO")?;
    }
    missing
        .iter()
        .for_each(|why| Notice::new("not_listed", format!("not listed: {why}")).raise());
    Ok(0)
}

/// The matching perf events that can be opened here, and a message for each reason why others
/// cannot.
fn events(catalog: &Catalog, has_word: impl Fn(&str) -> bool) -> (Vec<ListedName>, Vec<String>) {
    let mut entries = Vec::new();
    let mut refusals: Vec<(String, Vec<String>)> = Vec::new();
    for (family, spec, spellings) in catalog.events() {
        let kind = match family {
            EventFamily::Software => "software event",
            EventFamily::Hardware => "hardware event",
            EventFamily::Cache => "cache event",
            EventFamily::Pmu => "PMU event",
        };
        if !has_word(&spec.name) && !has_word(kind) && !spellings.iter().any(|name| has_word(name))
        {
            continue;
        }
        match counters::try_out(&spec) {
            Ok(name) => entries.push([name, kind.into(), spellings.join(" ")]),
            Err(why) => match refusals
                .iter_mut()
                .find(|(known, _)| *known == why.to_string())
            {
                Some((_, names)) => names.push(spec.name),
                None => refusals.push((why.to_string(), vec![spec.name])),
            },
        }
    }
    let explain = |(why, names): (String, Vec<String>)| match names.len() {
        ..=3 => format!("{}: {why}", names.join(", ")),
        count => format!("{} and {} other events: {why}", names[0], count - 1),
    };
    (entries, refusals.into_iter().map(explain).collect())
}

/// The syscall classes, and then this architecture's syscalls, each with its classes.
fn syscalls() -> impl Iterator<Item = ListedName> {
    let classes =
        Classes::names().map(|name| [format!("%{name}"), "syscall class".into(), String::new()]);
    let mut names: Vec<_> = rtrace_syscall::numbers(Abi::NATIVE)
        .into_iter()
        .map(|(_, name)| name)
        .collect();
    names.sort_unstable();
    classes.chain(names.into_iter().map(|name| {
        let of_call = rtrace_syscall::by_name(name)
            .map(|row| row.classes)
            .unwrap_or_default();
        let is_in =
            |class: &&str| Classes::named(class).is_some_and(|class| class.intersects(of_call));
        let classes: Vec<_> = Classes::names()
            .filter(is_in)
            .map(|class| format!("%{class}"))
            .collect();
        [name.into(), "syscall".into(), classes.join(" ")]
    }))
}
