//! The sections of `--touched` that list files by folder.

use rustc_hash::FxHashSet;

use super::{
    folding::{self, Group, Item},
    page::{Page, counted, size, times},
};
use rtrace_analysis::touched::{Actions, Effect, Touched, TouchedFile};
use rtrace_format::names::{shorten, shown};

/// Rows in a folder whose path is longer than this name it once, above them.
const LONG_FOLDER: usize = 20;

/// The files with one effect, in at most about `room` rows.
pub fn files(page: &mut Page<'_>, touched: &Touched, effect: Effect, title: &str, room: usize) {
    let renamed = touched
        .files
        .values()
        .filter(|it| it.effect() == Some(Effect::Renamed));
    let origins = FxHashSet::from_iter(renamed.filter_map(|it| it.origin()));
    let files = touched.files.iter().filter(|(name, file)| {
        let is_listed_as_renamed = effect == Effect::Deleted && origins.contains(name);
        file.effect() == Some(effect) && !is_listed_as_renamed
    });
    let mut items = Vec::from_iter(files.clone().map(|(path, file)| Item {
        path,
        is_folder: file.is_folder,
        is_implied: !matches!(effect, Effect::Attributes | Effect::Written),
        bytes: match effect {
            Effect::Read => file.usage.read_bytes,
            _ => file.usage.written_bytes,
        },
    }));
    if items.is_empty() {
        return;
    }
    let folders = items.iter().filter(|it| it.is_folder).count() as u64;
    let counts = [(items.len() as u64 - folders, "file"), (folders, "folder")];
    let counts = counts.iter().filter(|it| it.0 > 0);
    let mut totals = Vec::from_iter(counts.map(|it| counted(it.0, it.1))).join(" and ");
    let bytes = size(sum(items.iter()));
    if !bytes.is_empty() {
        let verb = if effect == Effect::Read {
            "read"
        } else {
            "written"
        };
        totals += &format!(", {bytes} {verb}");
    }
    let may_be_new = |file: &TouchedFile| {
        file.existed().is_none()
            && file
                .actions
                .has(Actions::MAYBE_MADE.with(Actions::MOVED_IN))
    };
    let unsure = files.filter(|it| may_be_new(it.1)).count();
    if unsure > 0 && effect == Effect::Written {
        totals += &format!("; {unsure} may be new");
    }
    page.heading(title, &totals);
    list(page, &mut items, room);
}

fn sum<'a>(items: impl Iterator<Item = &'a Item<'a>>) -> u64 {
    items.fold(0, |sum, item| item.bytes.saturating_add(sum))
}

pub fn list(page: &mut Page<'_>, items: &mut [Item<'_>], room: usize) {
    folding::order(items);
    let has_sizes = items.iter().any(|it| it.bytes > 0);
    let figures = |count: usize, bytes: u64| match has_sizes {
        true => format!("{} {:>10}  ", times(count as u64), size(bytes)),
        false => format!("{}  ", times(count as u64)),
    };
    if page.is_whole {
        for item in &*items {
            page.row(&figures(1, item.bytes), &name(item, 0), "");
        }
        return;
    }
    let (items, groups) = (&*items, folding::fold(items, room));
    // The folder that a group's own name is in.
    let parent = |group: &Group| {
        let path = items[group.members[0]].path;
        let end = match group.members.len() {
            1 => path.len(),
            _ => group.shared.saturating_sub(1).min(path.len()),
        };
        &path[..path[..end]
            .iter()
            .rposition(|it| *it == b'/')
            .map_or(0, |it| it + 1)]
    };
    for siblings in groups.chunk_by(|a, b| parent(a) == parent(b)) {
        let folder = parent(&siblings[0]);
        let has_title = siblings.len() > 2 && folder.len() > LONG_FOLDER;
        if has_title {
            page.row(&figures(1, 0), &shown(folder), "");
        }
        let (indent, start) = if has_title {
            ("  ", folder.len())
        } else {
            ("", 0)
        };
        for group in siblings {
            let members = group.members.iter().map(|&it| &items[it]);
            let before = figures(group.members.len(), sum(members)) + indent;
            page.has_folded |= group.members.len() > 1;
            page.row(
                &before,
                &label(items, group, start, page.room(&before, "")),
                "",
            );
        }
    }
}

/// The item's path from the byte `start` on, with a slash after a folder's.
fn name(item: &Item<'_>, start: usize) -> String {
    let slash = if item.is_folder && item.path != b"/" {
        "/"
    } else {
        ""
    };
    shown(item.path.get(start..).unwrap_or_default()) + slash
}

/// A group's folder from the byte `start` on, and in braces as many of its names as fit.
fn label(items: &[Item<'_>], group: &Group, start: usize, room: usize) -> String {
    let first = &items[group.members[0]];
    if group.members.len() == 1 {
        return name(first, start);
    }
    let mut folder = shown(&first.path[start..group.shared.min(first.path.len())]);
    if group.shared > first.path.len() {
        folder.push('/');
    }
    let inside = group.members.iter().map(|&it| &items[it]);
    let inside = inside.filter(|it| it.path.len() > group.shared);
    let mut names = Vec::<String>::new();
    let mut left = room.saturating_sub(folder.chars().count() + "{,…}".chars().count());
    for item in inside {
        let whole = name(item, group.shared);
        let next = whole.split_inclusive('/').next().unwrap_or_default();
        if names.last().is_some_and(|last| last == next) {
            continue;
        }
        let Some(rest) = (left + 1).checked_sub(next.chars().count() + 1) else {
            names.extend((!names.is_empty()).then(|| "…".into()));
            break;
        };
        left = rest.saturating_sub(1);
        names.push(next.into());
    }
    match &names[..] {
        [] => folder,
        [only] => folder + only,
        _ => format!("{folder}{{{}}}", names.join(",")),
    }
}

pub fn renamed(page: &mut Page<'_>, touched: &Touched, room: usize) {
    let moved = touched
        .files
        .iter()
        .filter(|it| it.1.effect() == Some(Effect::Renamed));
    let moves = Vec::from_iter(moved.filter_map(|(to, file)| Some((file.origin()?, to, file))));
    if moves.is_empty() {
        return;
    }
    page.heading("Renamed", &counted(moves.len() as u64, "path"));
    page.some(&moves, room, |page, (from, to, file)| {
        let same = from
            .iter()
            .zip(to.iter())
            .take_while(|(a, b)| a == b)
            .count();
        let shared = from[..same].iter().rposition(|it| *it == b'/');
        let shared = shared.filter(|it| *it > 0).map_or(0, |it| it + 1);
        let after = match size(file.usage.written_bytes) {
            bytes if bytes.is_empty() => bytes,
            bytes => format!(", {bytes} written"),
        };
        let before = format!("{}  ", times(1));
        let half = page.room(&before, &after) / 2 - 3;
        let [from_end, to_end] = [from, to].map(|it| shorten(&shown(&it[shared..]), half));
        let text = match shared {
            0 => format!("{from_end} → {to_end}"),
            _ => format!("{}{{{from_end} → {to_end}}}", shown(&from[..shared])),
        };
        page.row(&before, &text, &after);
    });
}

pub fn last_name(path: &[u8]) -> &[u8] {
    path.rsplit(|it| *it == b'/').next().unwrap_or_default()
}

/// The paths that were looked for in vain. A name that was tried in many folders gets one row.
pub fn missing(page: &mut Page<'_>, mut paths: Vec<&[u8]>) {
    const SEARCH: usize = 3;
    if paths.is_empty() {
        return;
    }
    page.heading(
        "Looked for, and found nowhere",
        &counted(paths.len() as u64, "path"),
    );
    paths.sort_by_key(|path| last_name(path));
    let namesakes = paths.chunk_by(|a, b| last_name(a) == last_name(b));
    let (mut searches, single): (Vec<_>, Vec<_>) =
        namesakes.partition(|it| it.len() >= SEARCH && !page.is_whole);
    let items = single.into_iter().flatten().map(|path| Item {
        path,
        is_folder: false,
        bytes: 0,
        is_implied: false,
    });
    list(page, &mut Vec::from_iter(items), 8);
    searches.sort_by_key(|it| std::cmp::Reverse(it.len()));
    page.has_folded |= !searches.is_empty();
    page.some(&searches, 4, |page, tries| {
        let before = format!("{}  ", times(1));
        let after = format!(", in {} folders", tries.len());
        page.row(&before, &shown(last_name(tries[0])), &after);
    });
}
