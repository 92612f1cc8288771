//! A table of strings, in which each is stored once.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// The number of a string in its table. 0 is the empty string.
pub type TextId = u32;

pub struct Texts {
    all: String,
    /// Where each string ends in `all`.
    ends: Vec<usize>,
    ids: HashTable<TextId>,
}

impl Default for Texts {
    fn default() -> Self {
        Self {
            all: String::new(),
            ends: vec![0],
            ids: HashTable::new(),
        }
    }
}

fn slice<'a>(all: &'a str, ends: &[usize], id: TextId) -> &'a str {
    &all[ends[id.saturating_sub(1) as usize]..ends[id as usize]]
}

impl Texts {
    pub fn get(&self, id: TextId) -> &str {
        slice(&self.all, &self.ends, id)
    }

    pub fn add(&mut self, text: &str) -> TextId {
        self.add_within(text, usize::MAX).unwrap_or_default()
    }

    /// Returns `None` if `text` is new and the table has `most` strings already.
    pub fn add_within(&mut self, text: &str, most: usize) -> Option<TextId> {
        if text.is_empty() {
            return Some(0);
        }
        let Self { all, ends, ids } = self;
        let hash = FxBuildHasher.hash_one(text);
        if let Some(&known) = ids.find(hash, |&id| slice(all, ends, id) == text) {
            return Some(known);
        } else if ends.len() >= most {
            return None;
        }
        let id = ends.len() as TextId;
        all.push_str(text);
        ends.push(all.len());
        ids.insert_unique(hash, id, |&id| FxBuildHasher.hash_one(slice(all, ends, id)));
        Some(id)
    }

    /// Every string, in the order of their numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len() as TextId).map(|id| self.get(id))
    }

    pub fn bytes(&self) -> usize {
        self.all.len()
    }
}
