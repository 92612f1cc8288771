//! Lists the functions and static probes of a program or a process.

use std::path::Path;

use anyhow::Result;

use super::flags::ListFlags;
use rtrace_kernel::{mappings::mappings_of, processes};
use rtrace_model::{
    Pid, Tid,
    failure::{Failure, printable},
};
use rtrace_uprobes::ProbedFile;

/// Each function and static probe, with its kind and its file. Returns `None` if the flags name no
/// program or process.
pub fn entries(list: &ListFlags) -> Result<Option<Vec<[String; 3]>>> {
    let path =
        list.word.as_deref().map(Path::new).filter(|path| {
            path.components().count() > 1 && path.is_file() || list.within.is_some()
        });
    let (mut files, word) = match (list.pid, path) {
        (Some(id), _) => {
            let pid = processes::process_of(Pid(id))?;
            (
                Vec::from_iter(
                    mappings_of(pid, Tid(id))
                        .iter()
                        .filter_map(|mapped| ProbedFile::mapped_by(pid, mapped)),
                ),
                &list.word,
            )
        }
        (None, Some(path)) => (Vec::from_iter(ProbedFile::at(path)), &list.within),
        (None, None) => return Ok(None),
    };
    if files.is_empty() {
        let what = list.pid.map_or_else(
            || list.word.clone().unwrap_or_default(),
            |id| id.to_string(),
        );
        return Err(Failure::new(format!("cannot read {what} as a program"))
            .remedy("the path of an ELF file; for a process, sudo")
            .into());
    }
    files.dedup_by(|one, other| one.identity == other.identity);
    let (word, mut entries) = (
        word.as_deref()
            .unwrap_or_default()
            .trim_matches('*')
            .to_lowercase(),
        Vec::new(),
    );
    for file in &files {
        let entry = |name: &str, kind: &str| [printable(name), kind.into(), printable(&file.name)];
        entries.extend(file.function_names().map(|name| entry(&name, "function")));
        entries.extend(
            file.static_probes()
                .iter()
                .map(|probe| entry(&probe.name, "static probe")),
        );
    }
    let names = Vec::from_iter(entries.iter().map(|[name, ..]| name.clone()));
    entries.retain(|entry| {
        entry[..2]
            .iter()
            .any(|text| text.to_lowercase().contains(&word))
    });
    entries.sort_unstable_by(|one, other| (&one[1], one).cmp(&(&other[1], other)));
    entries.dedup();
    match entries.is_empty() {
        true => Err(Failure::usage(format!(
            "no function or static probe has '{word}' in its name"
        ))
        .remedy("installing the program's debug symbols")
        .suggest(&word, names)
        .into()),
        false => Ok(Some(entries)),
    }
}
