//! Folds a list of paths into a few rows, by folder.

use std::ops::Range;

/// One path of a list, which must be sorted by [`order`].
pub struct Item<'a> {
    pub path: &'a [u8],
    pub is_folder: bool,
    pub bytes: u64,
    /// A folder needs no row of its own beside those of its contents.
    pub is_implied: bool,
}

impl Item<'_> {
    /// The path's bytes, followed by a slash if it is a folder's.
    fn key(&self) -> impl Iterator<Item = u8> {
        let slash = (self.is_folder && self.path != b"/").then_some(b'/');
        self.path.iter().copied().chain(slash)
    }
}

/// Sorts the paths so that each folder is followed at once by all that is in it.
pub fn order(items: &mut [Item<'_>]) {
    items.sort_by(|a, b| {
        let common = a.path.len().min(b.path.len());
        let starts = a.path[..common].cmp(&b.path[..common]);
        starts.then_with(|| a.key().skip(common).cmp(b.key().skip(common)))
    });
}

/// The items of one row, as indexes into the list.
#[derive(Debug)]
pub struct Group {
    pub members: Vec<usize>,
    /// The length of the start that the members share, up to and including a slash.
    pub shared: usize,
    /// All members are directly in that folder.
    pub is_flat: bool,
}

impl Group {
    fn new(items: &[Item<'_>], members: Vec<usize>) -> Self {
        let [first, last] = [members[0], members[members.len() - 1]].map(|it| &items[it]);
        let same = first.key().zip(last.key()).take_while(|(a, b)| a == b);
        let slashes = same.enumerate().filter(|(_, (byte, _))| *byte == b'/');
        let shared = slashes.last().map_or(0, |(index, _)| index + 1);
        let is_flat = members.iter().all(|&it| step(&items[it], shared).is_none());
        Self {
            members,
            shared,
            is_flat,
        }
    }

    /// The groups one level down: one for each folder that has members inside, and one for the
    /// rest. A flat group falls into single paths.
    fn parts(&self, items: &[Item<'_>]) -> Vec<Vec<usize>> {
        let is_needed = |index: &usize| {
            let item = &items[*index];
            !(item.is_implied && item.path.len() < self.shared && self.members.len() > 1)
        };
        if self.is_flat {
            let members = self.members.iter().copied().filter(is_needed);
            return members.map(|it| vec![it]).collect();
        }
        let folder = |index: usize| {
            let item = &items[index];
            let own = item.is_folder.then_some(self.shared..item.path.len());
            item.path.get(step(item, self.shared).or(own)?)
        };
        let (mut parts, mut rest) = (Vec::new(), Vec::new());
        let is_together = |a: &usize, b: &usize| folder(*a).is_some() && folder(*a) == folder(*b);
        for run in self.members.chunk_by(is_together) {
            match run {
                [only] if step(&items[*only], self.shared).is_none() => rest.push(*only),
                _ => parts.push(run.to_vec()),
            }
        }
        rest.retain(is_needed);
        parts.extend((!rest.is_empty()).then_some(rest));
        parts
    }

    fn depth(&self, items: &[Item<'_>]) -> usize {
        let start = items[self.members[0]].key().take(self.shared);
        start.filter(|byte| *byte == b'/').count() + usize::from(self.is_flat)
    }
}

/// Where the name of the next folder is in the item's path, if it goes on below that folder.
fn step(item: &Item<'_>, shared: usize) -> Option<Range<usize>> {
    let rest = item.path.get(shared..)?;
    Some(shared..shared + rest.iter().position(|byte| *byte == b'/')?)
}

/// Opens folders from the top down for as long as the rows number at most `room`. So a stray file in
/// `/etc` gets its own row before a thousand files in one package do. Only the top folder is opened
/// whatever that takes, since `/` says nothing.
pub fn fold(items: &[Item<'_>], room: usize) -> Vec<Group> {
    if items.is_empty() {
        return Vec::new();
    }
    let mut open = vec![Group::new(items, (0..items.len()).collect())];
    let mut done = Vec::new();
    let priority = |it: &Group| (it.depth(items), it.members.len());
    while let Some(next) = (0..open.len()).min_by_key(|&it| priority(&open[it])) {
        let group = open.swap_remove(next);
        let parts = group.parts(items);
        let rows = open.len() + done.len() + parts.len();
        let is_top = group.shared <= 1 && !group.is_flat && parts.len() <= 4 * room;
        let is_smaller = parts.iter().all(|it| it.len() < group.members.len());
        match is_smaller && (rows <= room || is_top) {
            true => open.extend(parts.into_iter().map(|it| Group::new(items, it))),
            false => done.push(group),
        }
    }
    done.sort_by_key(|group| group.members[0]);
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row's count, and its path or shared folder.
    fn folded(paths: &[String], room: usize) -> Vec<String> {
        let mut items = Vec::from_iter(paths.iter().map(|path| Item {
            path: path.trim_end_matches('/').as_bytes(),
            is_folder: path.ends_with('/'),
            bytes: 0,
            is_implied: true,
        }));
        order(&mut items);
        let row = |group: &Group| {
            let key = items[group.members[0]].key();
            let shown = if group.members.len() == 1 {
                usize::MAX
            } else {
                group.shared
            };
            let name = String::from_iter(key.take(shown).map(char::from));
            format!("{} {name}", group.members.len())
        };
        fold(&items, room).iter().map(row).collect()
    }

    #[test]
    fn a_stray_file_keeps_its_row_beside_a_large_folder() {
        let mut paths = Vec::from_iter((0..500).map(|it| format!("/opt/app/lib/{}/{it}", it % 50)));
        paths.extend(["/etc/cron.d/job", "/opt/app/bin/run", "/opt/app/"].map(Into::into));
        assert_eq!(
            folded(&paths, 4),
            [
                "1 /etc/cron.d/job",
                "1 /opt/app/bin/run",
                "500 /opt/app/lib/"
            ]
        );
        assert_eq!(folded(&paths, 2), ["1 /etc/cron.d/job", "502 /opt/app/"]);
    }

    #[test]
    fn names_that_sort_between_a_folder_and_its_files_do_not_split_it() {
        let paths = ["/a/x/", "/a/x.txt", "/a/x/1", "/a/x/2", "/a/x-y"].map(String::from);
        assert_eq!(folded(&paths, 2), ["2 /a/", "3 /a/x/"]);
    }
}
