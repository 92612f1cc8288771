//! Pairs each `kvm_exit` tracepoint hit with the thread's next `kvm_entry`, to make one `VM_EXIT`
//! record.

use std::{ops::Range, rc::Rc};

use anyhow::Result;
use rtrace_ebpf::record::{Header, VmExit, cause, kind};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{
    expression::{Expression, NO_FIELDS},
    format::printed_strings,
    values::integer,
};
use rtrace_model::{Nanos, Record, RecordSink, declared_fields};

pub const VM_TRACEPOINTS: [&str; 2] = ["kvm:kvm_exit", "kvm:kvm_entry"];

pub struct VmExitPairer<'a> {
    /// The tracepoints that the user asked to see.
    shown: Vec<String>,
    /// For each of [`VM_TRACEPOINTS`]: its probe number, and whether its hits are also passed on.
    hooks: [Option<(u32, bool)>; 2],
    reasons: ExitReasons,
    /// The exit that each thread has not yet resumed from, with its reason, keyed by thread id.
    open: FxHashMap<u32, (Header, Rc<str>)>,
    next: &'a mut dyn RecordSink,
}

/// Names exit reasons as the `kvm_exit` tracepoint prints them. On x86 the name depends on two
/// fields.
#[derive(Default)]
struct ExitReasons {
    parts: Vec<Vec<String>>,
    /// The name and byte range of each field that the expressions in `parts` use.
    fields: Vec<(String, Range<usize>)>,
    vcpu: Option<Range<usize>>,
    known: FxHashMap<Vec<i64>, Rc<str>>,
}

impl ExitReasons {
    fn new(format: &str) -> Self {
        let parts = printed_strings(format);
        let is_used = |name: &str| parts.iter().flatten().any(|token| token == name);
        let fields = declared_fields(format).filter(|field| is_used(field.name));
        Self {
            fields: fields
                .map(|field| (field.name.into(), field.place))
                .collect(),
            vcpu: declared_fields(format)
                .find(|field| field.name == "vcpu_id")
                .map(|field| field.place),
            parts,
            known: FxHashMap::default(),
        }
    }

    fn name(&mut self, hit: &[u8]) -> Rc<str> {
        let value = |(_, place): &(_, Range<usize>)| {
            integer(hit.get(place.clone()).unwrap_or_default(), false)
        };
        let values = Vec::from_iter(self.fields.iter().map(value));
        let name = self.known.entry(values).or_insert_with_key(|values| {
            let numbers = Vec::from_iter(values.iter().map(|value| format!("{value:#x}")));
            let mut text = Vec::new();
            for part in &self.parts {
                let mut tokens = Vec::new();
                for token in part {
                    match self
                        .fields
                        .iter()
                        .position(|(name, _)| name == token)
                        .filter(|_| tokens.ends_with(&["REC", "->"]))
                    {
                        Some(field) => {
                            _ = tokens.splice(tokens.len() - 2.., [numbers[field].as_str()])
                        }
                        None => tokens.push(token.as_str()),
                    }
                }
                if Expression::parse(&tokens, &[])
                    .and_then(|it| it.write(&mut text, NO_FIELDS))
                    .is_none()
                {
                    text.extend(numbers.first().into_iter().flat_map(|it| it.bytes()));
                }
                text.push(b' ');
            }
            Vec::from_iter(String::from_utf8_lossy(&text).split_whitespace())
                .join(" ")
                .into()
        });
        name.clone()
    }
}

impl<'a> VmExitPairer<'a> {
    pub fn new(shown: Vec<String>, next: &'a mut dyn RecordSink) -> Self {
        Self {
            shown,
            hooks: [None; 2],
            reasons: ExitReasons::default(),
            open: FxHashMap::default(),
            next,
        }
    }

    fn describe(&mut self, record: &Record<'_>) -> Option<()> {
        let (name, format) = str::from_utf8(record.body).ok()?.split_once('\0')?;
        let index = VM_TRACEPOINTS.iter().position(|it| *it == name)?;
        self.hooks[index] = Some((record.header.code, self.shown.iter().any(|it| it == name)));
        (index == 0).then(|| self.reasons = ExitReasons::new(format))
    }

    fn close(&mut self, tid: u32, entered: Option<Nanos>) -> Result<()> {
        let Some((mut header, reason)) = self.open.remove(&tid) else {
            return Ok(());
        };
        let left = entered.map_or(0, |time| std::mem::replace(&mut header.time, time.0));
        let body = [VmExit { left }.as_bytes(), reason.as_bytes()].concat();
        self.next.record(&Record::new(header, &body))
    }

    fn close_all(&mut self) -> Result<()> {
        let mut tids = Vec::from_iter(self.open.keys().copied());
        tids.sort_unstable();
        tids.into_iter().try_for_each(|tid| self.close(tid, None))
    }
}

impl RecordSink for VmExitPairer<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let (header, tid) = (record.header, record.header.task.tid);
        let hook = self.hooks.iter().enumerate().find_map(|(index, hook)| {
            let (number, is_shown) = (*hook)?;
            ((header.kind, header.code) == (kind::PROBE, number)
                && header.flags & rtrace_ebpf::uprobe::IN_USER_CODE == 0)
                .then_some((index == 0, is_shown))
        });
        if let Some((is_exit, is_shown)) = hook {
            self.close(tid, (!is_exit).then(|| record.time()))?;
            if is_exit {
                let vcpu = self
                    .reasons
                    .vcpu
                    .clone()
                    .and_then(|place| record.body.get(place));
                let code = vcpu.map_or(u32::MAX, |bytes| integer(bytes, false) as u32);
                let header = Header {
                    kind: kind::VM_EXIT,
                    flags: 0,
                    code,
                    ..header
                };
                self.open
                    .insert(tid, (header, self.reasons.name(record.body)));
            }
            if !is_shown {
                return Ok(());
            }
        } else if header.kind == kind::PROBE_FORMAT {
            self.describe(record);
        } else if header.kind == kind::EXIT {
            self.close(tid, None)?;
        } else if (header.kind, header.code) == (kind::LOST, kind::PROBE.into()) {
            // The loss does not say which tracepoint it affects, so no open exit can be trusted,
            // and nobody knows how many exits are missing.
            self.open.clear();
            let header = Header {
                code: kind::VM_EXIT.into(),
                flags: cause::UNMATCHED,
                ..header
            };
            self.next.record(&Record { header, ..*record })?;
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.close_all().and(self.next.finish(now))
    }
}

#[cfg(test)]
mod tests {
    use rtrace_ebpf::record;
    use rtrace_model::{EventType, LossCause, Lost};

    use super::*;

    /// The loss that each record reports, if any.
    #[derive(Default)]
    struct Passed(Vec<Option<Lost>>);

    impl RecordSink for Passed {
        fn record(&mut self, record: &Record<'_>) -> Result<()> {
            self.0.push(Lost::of_record(record));
            Ok(())
        }

        fn pause(&mut self, _: Nanos) -> Result<()> {
            Ok(())
        }

        fn finish(&mut self, _: Nanos) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn lost_hits_are_not_counted_as_exits() {
        let mut passed = Passed::default();
        let hits = record::Lost { count: 10 };
        let mut record = Record::about_the_trace(Nanos(1), kind::LOST, hits.as_bytes());
        record.header.code = kind::PROBE.into();
        let mut pairer = VmExitPairer::new(Vec::new(), &mut passed);
        pairer.record(&record).unwrap();
        let losses = passed.0.iter().flatten();
        assert_eq!(
            Vec::from_iter(losses.map(|lost| (lost.kind, lost.count, lost.cause))),
            [
                (EventType::VmExit, 0, LossCause::Unmatched),
                (EventType::Probe, 10, LossCause::Full)
            ]
        );
    }
}
