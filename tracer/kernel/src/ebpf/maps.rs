//! Typed wrappers of aya's maps, for structures that the eBPF programs and user space share.

use std::{marker::PhantomData, sync::atomic::Ordering};

use anyhow::{Result, bail};
use aya::{
    Pod,
    maps::{Array, HashMap, Map, MapData},
};
use rustix::mm::ProtFlags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::memory::MapMemory;

pub trait SharedMemory: Copy + FromBytes + IntoBytes + 'static {}

impl<T: Copy + FromBytes + IntoBytes + 'static> SharedMemory for T {}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: zerocopy's traits guarantee that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: SharedMemory> Pod for Plain<T> {}

/// An array map that holds a single value.
pub struct Cell<T: SharedMemory>(Array<MapData, Plain<T>>);

impl<T: SharedMemory> Cell<T> {
    pub fn new(map: Map) -> Result<Self> {
        Ok(Self(map.try_into()?))
    }

    pub fn set(&mut self, value: &T) -> Result<()> {
        // SAFETY: `Plain<T>` is `repr(transparent)`, so it has the same layout as `T`.
        let value = unsafe { &*std::ptr::from_ref(value).cast::<Plain<T>>() };
        Ok(self.0.set(0, value, 0)?)
    }
}

/// An array map that holds a single value made of 64-bit words, accessed through `mmap`.
///
/// This avoids the `bpf` syscall. While a thread is preempted in a map syscall, the kernel skips
/// every eBPF program attached to a perf event on that CPU, including those of other tools.
pub struct MappedCell<T> {
    memory: MapMemory,
    _map: MapData,
    _value: PhantomData<T>,
}

impl<T: SharedMemory + Immutable> MappedCell<T> {
    pub fn new(map: Map) -> Result<Self> {
        let Map::Array(map) = map else {
            bail!("an eBPF map has the wrong type: expected an array");
        };
        Ok(Self {
            memory: MapMemory::new(&map, 0, size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE)?,
            _map: map,
            _value: PhantomData,
        })
    }

    pub fn get(&self) -> T {
        let mut value = T::new_zeroed();
        for (index, word) in value
            .as_mut_bytes()
            .as_chunks_mut()
            .0
            .iter_mut()
            .enumerate()
        {
            *word = self
                .memory
                .word(index)
                .load(Ordering::Acquire)
                .to_ne_bytes();
        }
        value
    }

    pub fn set(&self, value: &T) {
        for (index, word) in value.as_bytes().as_chunks().0.iter().enumerate() {
            self.memory
                .word(index)
                .store(u64::from_ne_bytes(*word), Ordering::SeqCst);
        }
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

    /// Removes an entry, if it is there.
    pub fn remove(&mut self, key: K) {
        _ = self.0.remove(&Plain(key));
    }

    pub fn get(&self, key: K) -> Option<V> {
        Some(self.0.get(&Plain(key), 0).ok()?.0)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<(K, V)>> {
        let plain = |(key, value): (Plain<K>, Plain<V>)| (key.0, value.0);
        self.0.iter().map(move |entry| Ok(plain(entry?)))
    }
}
