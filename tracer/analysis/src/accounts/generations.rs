//! A map of bounded size, which forgets the entries that were changed longest ago.

use std::{hash::Hash, mem};

use rustc_hash::FxHashMap;

/// Holds at least the `MOST` entries that were changed last, and at most twice as many.
pub struct Generations<K, V, const MOST: usize> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V, const MOST: usize> Default for Generations<K, V, MOST> {
    fn default() -> Self {
        Self {
            newer: FxHashMap::default(),
            older: FxHashMap::default(),
        }
    }
}

impl<K: Eq + Hash, V: Default, const MOST: usize> Generations<K, V, MOST> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.newer.remove(key).or_else(|| self.older.remove(key))
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&K, &mut V) -> bool) {
        self.newer.retain(&mut is_kept);
        self.older.retain(is_kept);
    }

    /// The value for `key`, which is created if there is none.
    pub fn entry(&mut self, key: K) -> &mut V {
        if self.newer.len() >= MOST {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let entry = self.newer.entry(key);
        entry.or_insert_with_key(|key| self.older.remove(key).unwrap_or_default())
    }
}
