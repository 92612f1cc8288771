//! The table of paths, which follows files as they are made, moved and removed.

use std::{collections::BTreeMap, mem, ops::Bound};

use rustc_hash::FxHashMap;

use super::{
    file::{Actions, TouchedFile},
    names::{ancestors, split},
    usage::{Budget, Name, Worth},
};

pub struct FileTable {
    pub files: BTreeMap<Name, TouchedFile>,
    pub budget: Budget,
    /// Whether the user's filters choose the current syscall. One that they leave out still tells
    /// which files exist.
    pub is_chosen: bool,
    /// Folders that are known to be reached through a symbolic link, with their real paths. The
    /// kernel names an open file by its real path, but `unlink` has only what the program typed.
    links: FxHashMap<Name, Name>,
    has_moves: bool,
}

impl FileTable {
    const MOST_LINKS: usize = 1024;
    /// What goes with a file when it is moved, so that it shows under the name that lasts.
    const CARRIED: Actions = Actions::WRITES.with(Actions::ATTRIBUTES);

    pub fn new(budget: Budget) -> Self {
        Self {
            files: BTreeMap::new(),
            budget,
            is_chosen: true,
            links: FxHashMap::default(),
            has_moves: false,
        }
    }

    /// The entry for `name`, which is added if there is room.
    pub fn entry(&mut self, name: &[u8], worth: Worth) -> Option<&mut TouchedFile> {
        if !self.files.contains_key(name) {
            let worth = if self.is_chosen { worth } else { Worth::Low };
            self.budget.admits(name.len(), worth).then_some(())?;
            let above = || ancestors(split(name).0).filter_map(|it| self.files.get(it));
            let is_stale = self.has_moves && above().any(|it| it.has_moved);
            let is_new_place = self
                .new_folder(name)
                .is_some_and(|it| it.existed == Some(false));
            let file = TouchedFile {
                existed: is_new_place.then_some(false),
                is_stale,
                ..TouchedFile::default()
            };
            self.files.insert(name.into(), file);
        }
        self.files.get_mut(name)
    }

    /// The folder that `name` is in, if the run made that.
    fn new_folder(&self, name: &[u8]) -> Option<&TouchedFile> {
        self.files
            .get(split(name).0)
            .filter(|it| it.is_folder && it.is_new)
    }

    /// Whether the run has shown that nothing is at `name` now.
    pub fn is_absent(&self, name: &[u8]) -> bool {
        match self.files.get(name).and_then(TouchedFile::is_there) {
            Some(exists) => !exists,
            None => self.new_folder(name).is_some(),
        }
    }

    pub fn act(&mut self, name: &[u8], actions: Actions) -> Option<&mut TouchedFile> {
        let worth = match actions.only(Actions::READS) == actions {
            true => Worth::Low,
            false => Worth::High,
        };
        let actions = self.chosen(actions);
        let file = self.entry(name, worth)?;
        file.actions = file.actions.with(actions);
        Some(file)
    }

    fn chosen(&self, actions: Actions) -> Actions {
        if self.is_chosen {
            actions
        } else {
            Actions::NONE
        }
    }

    /// Something has been made at `name`, where there was nothing.
    pub fn make(&mut self, name: &[u8], is_folder: bool) {
        if let Some(file) = self.act(name, Actions::MADE) {
            file.observe(false);
            (file.exists, file.is_new, file.is_folder) = (Some(true), true, is_folder);
        }
    }

    pub fn remove(&mut self, name: &[u8], is_folder: bool) {
        self.forget_links(name);
        let origin = self.origin_of(name);
        // A file that only passed through here inside a moved folder is told by its origin alone.
        let own = self.files.get(name).map(|it| it.actions);
        let is_passing = origin.is_some() && own.is_none_or(|it| it.only(Actions::READS) == it);
        let action = if is_passing {
            Actions::NONE
        } else {
            Actions::REMOVED
        };
        if let Some(file) = self.act(name, action) {
            file.observe(true);
            file.vacate();
            file.is_folder = is_folder;
        }
        // A file that is moved aside and then removed was deleted from where it first was.
        if let Some(file) = origin.and_then(|it| self.act(&it, Actions::REMOVED)) {
            file.existed = Some(true);
            if file.exists != Some(true) {
                (file.exists, file.is_folder) = (Some(false), is_folder);
            }
        }
    }

    /// Where the file at `name` was before the run, if it or a folder above it has been moved.
    fn origin_of(&self, name: &[u8]) -> Option<Name> {
        self.has_moves.then_some(())?;
        let mut known = ancestors(name).filter_map(|it| Some((it, self.files.get(it)?)));
        let (above, file) =
            known.find(|(_, it)| it.is_new || it.may_be_new || it.origin.is_some())?;
        Some(
            [file.origin.as_ref()?, &name[above.len()..]]
                .concat()
                .into(),
        )
    }

    /// `is_vacant` says that the call would have failed if something had been at `to`.
    pub fn rename(&mut self, from: &[u8], to: &[u8], is_vacant: bool) {
        if from == to {
            return;
        }
        self.forget_links(from);
        self.forget_links(to);
        let is_vacant = is_vacant || self.is_absent(to);
        let inside = self.names_below(from);
        // Where each came from must be read before the folder above it has gone.
        let origins = Vec::from_iter(inside.iter().map(|name| self.origin_of(name)));
        self.outdate_below(to);
        self.move_one(from, to, self.origin_of(from), is_vacant);
        for (name, origin) in inside.iter().zip(origins) {
            let Some(file) = self.files.get_mut(name) else {
                continue;
            };
            let is_own = file.is_new || file.may_be_new || file.origin.is_some();
            if file.is_there() == Some(true) && (is_own || file.actions.has(Self::CARRIED)) {
                // A folder can only replace an empty one, so each place inside it was vacant.
                self.move_one(name, &[to, &name[from.len()..]].concat(), origin, true);
            } else {
                // The folder's own entry tells where the files that the run left alone have gone.
                file.vacate();
            }
        }
    }

    fn outdate_below(&mut self, folder: &[u8]) {
        for name in self.names_below(folder) {
            self.files.entry(name).and_modify(|it| {
                (it.is_stale, it.is_new, it.origin) = (true, false, None);
            });
        }
    }

    /// Two paths have swapped their files.
    pub fn exchange(&mut self, names: [&[u8]; 2]) {
        self.has_moves = true;
        for name in names {
            self.forget_links(name);
            self.outdate_below(name);
            if let Some(file) = self.act(name, Actions::MOVED_IN) {
                file.observe(true);
                (file.is_new, file.may_be_new, file.has_moved, file.origin) =
                    (false, true, true, None);
            }
        }
    }

    /// `earlier` is where the file was before the run, if that is not `from`.
    fn move_one(&mut self, from: &[u8], to: &[u8], earlier: Option<Name>, is_vacant: bool) {
        self.has_moves = true;
        let mut moved = TouchedFile::default();
        if let Some(file) = self.act(from, Actions::MOVED_OUT) {
            file.observe(true);
            moved = TouchedFile {
                actions: file.actions.only(Self::CARRIED),
                is_folder: file.is_folder,
                is_new: file.is_new,
                may_be_new: file.may_be_new,
                ..moved
            };
            moved.usage.written_bytes = mem::take(&mut file.usage.written_bytes);
            file.has_moved = true;
            file.vacate();
        }
        let origin = earlier.unwrap_or_else(|| from.into());
        // An entry that has been moved to before has paid for the names of where it came from.
        let is_paid = self.files.get(to).is_some_and(|it| it.has_moved);
        if !is_paid && !self.budget.admits(origin.len() + from.len(), Worth::High) {
            return;
        }
        if let Some(file) = self.act(to, moved.actions.with(Actions::MOVED_IN)) {
            if is_vacant {
                file.observe(false);
            }
            (file.is_new, file.may_be_new) = (moved.is_new, moved.may_be_new || *origin == *to);
            file.origin = (!file.is_new && !file.may_be_new).then_some(origin);
            file.renamed_from = Some(from.into());
            (file.exists, file.is_stale, file.has_moved) = (Some(true), false, true);
            file.is_folder = moved.is_folder;
            file.usage.add(moved.usage);
        }
    }

    fn names_below(&self, folder: &[u8]) -> Vec<Name> {
        let start = [folder, b"/"].concat();
        let range = (Bound::Included(&start[..]), Bound::Unbounded);
        let names = self.files.range::<[u8], _>(range).map(|(name, _)| name);
        Vec::from_iter(names.take_while(|it| it.starts_with(&start)).cloned())
    }

    /// Replaces the part of `name` that is known to lead through a symbolic link. The last name is
    /// left alone, since a call such as `unlink` acts on a link itself.
    pub fn real_name(&self, name: Vec<u8>) -> Vec<u8> {
        if self.links.is_empty() {
            return name;
        }
        let real = ancestors(split(&name).0)
            .find_map(|above| Some([self.links.get(above)?, &name[above.len()..]].concat()));
        real.unwrap_or(name)
    }

    /// The folder that the program calls `typed` is really at `real`.
    pub fn learn_link(&mut self, typed: &[u8], real: &[u8]) {
        // What these lead to depends on the process.
        let is_personal = typed.starts_with(b"/proc/") || typed.starts_with(b"/dev/");
        let is_known = typed.starts_with(b"/") && real.starts_with(b"/");
        if typed == real || is_personal || !is_known || self.links.len() >= Self::MOST_LINKS {
            return;
        }
        let real = real.strip_suffix(b"/").unwrap_or(real);
        self.links.insert(typed.into(), real.into());
        let is_folder_itself = self.files.get(typed).is_some_and(|it| it.is_folder);
        let own = is_folder_itself.then(|| Name::from(typed));
        for name in own.into_iter().chain(self.names_below(typed)) {
            let new = Name::from([real, &name[typed.len()..]].concat());
            if !self.files.contains_key(&new)
                && self.budget.admits(real.len(), Worth::High)
                && let Some(file) = self.files.remove(&name)
            {
                self.files.insert(new, file);
            }
        }
    }

    fn forget_links(&mut self, name: &[u8]) {
        let is_within = |path: &[u8]| {
            let rest = path.strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest[0] == b'/')
        };
        self.links
            .retain(|typed, real| !is_within(typed) && !is_within(real));
    }
}
