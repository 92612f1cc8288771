//! aya's maps, for the structures that both sides share.

use anyhow::Result;
use aya::{
    Pod,
    maps::{Array, HashMap, Map, MapData},
};
use zerocopy::{FromBytes, IntoBytes};

pub trait SharedMemory: Copy + FromBytes + IntoBytes + 'static {}

impl<T: Copy + FromBytes + IntoBytes + 'static> SharedMemory for T {}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: zerocopy has checked that the type has no padding, and that any bytes make a value.
unsafe impl<T: SharedMemory> Pod for Plain<T> {}

/// An array of one value.
pub struct Cell<T: SharedMemory>(Array<MapData, Plain<T>>);

impl<T: SharedMemory> Cell<T> {
    pub fn new(map: Map) -> Result<Self> {
        Ok(Self(map.try_into()?))
    }

    pub fn get(&self) -> Result<T> {
        Ok(self.0.get(&0, 0)?.0)
    }

    pub fn set(&mut self, value: &T) -> Result<()> {
        // SAFETY: the wrapper is transparent.
        let value = unsafe { &*std::ptr::from_ref(value).cast::<Plain<T>>() };
        Ok(self.0.set(0, value, 0)?)
    }
}

pub struct EbpfMap<K: SharedMemory, V: SharedMemory>(HashMap<MapData, Plain<K>, Plain<V>>);

impl<K: SharedMemory, V: SharedMemory> EbpfMap<K, V> {
    pub fn new(map: Map) -> Result<Self> {
        Ok(Self(map.try_into()?))
    }

    pub fn insert(&mut self, key: K, value: V) -> Result<()> {
        Ok(self.0.insert(Plain(key), Plain(value), 0)?)
    }

    pub fn get(&self, key: K) -> Option<V> {
        Some(self.0.get(&Plain(key), 0).ok()?.0)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<(K, V)>> {
        let plain = |(key, value): (Plain<K>, Plain<V>)| (key.0, value.0);
        self.0.iter().map(move |entry| Ok(plain(entry?)))
    }
}
