//! Chooses the number and the sizes of the eBPF ring buffers.

use std::ops::RangeInclusive;

use rtrace_ebpf::control::{Config, RINGS, SAMPLE_RINGS};

/// At a million syscalls a second, a ring of this size lets the drain stall for 0.1 s.
const DEFAULT_RING: u64 = 8 << 20;
/// The default size of all rings together. More CPUs fill them sooner, but the kernel must zero
/// them at start-up.
const DEFAULT_TOTAL: RangeInclusive<u64> = 32 << 20..=256 << 20;
const DEFAULT_PER_CPU: u64 = 2 << 20;
/// The longest record is about 7 KiB, and pages are 64 KiB at most.
pub const SMALLEST_RING: u64 = 64 << 10;
const LARGEST_RING: u64 = 1 << 30;
const SMALLEST_LIFE_RING: u64 = 512 << 10;

pub struct Rings {
    /// The map name and size of each ring buffer that is in use.
    pub sizes: Vec<(String, u32)>,
    count: u32,
    size: u64,
}

impl Rings {
    pub fn new(cpus: usize, buffer: Option<u64>, samples: bool) -> Self {
        let mut count = u64::from(RINGS).min(cpus.next_power_of_two() as u64);
        let least = (DEFAULT_RING * count).min(*DEFAULT_TOTAL.start());
        let total =
            buffer.unwrap_or((DEFAULT_PER_CPU * cpus as u64).clamp(least, *DEFAULT_TOTAL.end()));
        while count > 1 && total / count < SMALLEST_RING {
            count /= 2;
        }
        let size = 1 << (total / count).clamp(SMALLEST_RING, LARGEST_RING).ilog2();
        let life = (size / 4).max(SMALLEST_LIFE_RING);
        let mut sizes = vec![("LIFE".to_owned(), life as u32)];
        sizes.extend((0..count).map(|index| (format!("RING_{index}"), size as u32)));
        if samples {
            let size = (size / 2).max(SMALLEST_RING) as u32;
            let indexes = 0..count.min(SAMPLE_RINGS.into());
            sizes.extend(indexes.map(|index| (format!("SAMPLES_{index}"), size)));
        }
        let count = count as u32;
        Self { sizes, count, size }
    }

    pub fn configure(&self, config: &mut Config) {
        config.ring_mask = self.count - 1;
        config.watermark = (self.size / 8) as u32;
    }
}
