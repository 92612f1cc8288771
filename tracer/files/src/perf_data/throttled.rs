//! Estimates the samples that a `perf.data` lost to throttling. The file says when an event was
//! throttled, but not the kernel's limit.

use linux_perf_data::linux_perf_event_reader::{
    EventRecord, PerfEventAttr, PerfEventType, RawEventRecord, RecordType, SamplingPolicy,
    SoftwareCounterType,
};

use rtrace_capture::perf::Throttling;
use rtrace_kernel::perf::Rate;
use rtrace_model::Nanos;

/// The tick of a kernel with the lowest usual `CONFIG_HZ`.
const LONGEST_TICK: Nanos = Nanos(10_000_000);

pub struct WithheldSamples {
    throttling: Throttling,
    first_sample: Option<Nanos>,
    samples: u64,
}

impl WithheldSamples {
    pub fn new(attr: &PerfEventAttr) -> Self {
        let rate = match attr.sampling_policy {
            SamplingPolicy::Frequency(hertz) => Rate::Frequency(hertz),
            SamplingPolicy::Period(period) => Rate::Period(period.get()),
            SamplingPolicy::NoSampling => Rate::Period(1),
        };
        let is_clock = matches!(
            attr.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        Self {
            throttling: Throttling::new(rate, is_clock, LONGEST_TICK),
            first_sample: None,
            samples: 0,
        }
    }

    /// Call with each record of the event.
    pub fn observe(&mut self, record: &RawEventRecord<'_>) {
        if record.record_type == RecordType::SAMPLE {
            self.samples += 1;
            self.first_sample = self.first_sample.or_else(|| record.timestamp().map(Nanos));
        } else if [RecordType::THROTTLE, RecordType::UNTHROTTLE].contains(&record.record_type) {
            match record.parse() {
                Ok(EventRecord::Throttle(at)) => self.throttling.stop(at.id, Nanos(at.timestamp)),
                Ok(EventRecord::Unthrottle(at)) => {
                    // Use the average rate so far as the kernel's limit.
                    let now = Nanos(at.timestamp);
                    let seconds =
                        (now - self.first_sample.unwrap_or(now)).max(LONGEST_TICK).0 as f64 / 1e9;
                    self.throttling
                        .resume(at.id, now, || (self.samples as f64 / seconds) as u64);
                }
                _ => {}
            }
        }
    }

    /// The estimated number of lost samples. `None` if it is less than one.
    pub fn estimate(&self) -> Option<u64> {
        Some(self.throttling.withheld()).filter(|count| *count > 0)
    }
}
