//! `-ff`: writes a separate output file for each thread.

use std::{collections::hash_map::Entry, path::PathBuf};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    destination::{Destination, OutputName},
    printer::Printer,
};
use rtrace_format::Format;
use rtrace_kernel::{file_limit, private_file};
use rtrace_model::{Controls, Event, EventSink, Exit, Kind, Nanos, NoticeReader, Run, Tid};

pub struct FilePerThread {
    prefix: PathBuf,
    append: bool,
    format: Box<dyn Fn() -> Box<dyn Format>>,
    controls: Controls,
    run: Run,
    /// Detects new notices, so that `PREFIX.all` can be opened for them. `None` if the format has
    /// no notices.
    notices: Option<NoticeReader>,
    /// The open files, by thread. The key `None` is `PREFIX.all`, for output that belongs to no
    /// thread, such as losses and notices.
    open: FxHashMap<Option<Tid>, Printer>,
    unflushed: FxHashSet<Option<Tid>>,
    /// The threads whose files have been closed. If a tid is reused, its file is appended to and
    /// not truncated.
    closed: FxHashSet<Option<Tid>>,
}

impl FilePerThread {
    pub fn new(
        prefix: PathBuf,
        append: bool,
        format: Box<dyn Fn() -> Box<dyn Format>>,
        controls: Controls,
        run: &Run,
    ) -> Result<Self> {
        // Check now that files can be created. The first real one is created only once the command
        // is running, which is too late to refuse.
        let mut trial = prefix.clone().into_os_string();
        trial.push(format!(".{}.new", std::process::id()));
        private_file::create(trial.as_ref(), false)?;
        std::fs::remove_file(trial)?;
        // If the limit cannot be raised, the error is reported when opening a file fails.
        file_limit::raise();
        Ok(Self {
            prefix,
            append,
            notices: format().has_notices().then(NoticeReader::default),
            run: run.clone(),
            format,
            controls,
            open: FxHashMap::default(),
            unflushed: FxHashSet::default(),
            closed: FxHashSet::default(),
        })
    }

    /// The printer for this thread's file, which is opened on first use.
    pub fn printer(&mut self, tid: Option<Tid>) -> Result<&mut Printer> {
        self.unflushed.insert(tid);
        Ok(match self.open.entry(tid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut path = self.prefix.clone().into_os_string();
                path.push(tid.map_or(".all".to_owned(), |tid| format!(".{tid}")));
                let append = self.append || self.closed.contains(&tid);
                let destination = Destination::open(
                    &OutputName::File {
                        path: path.into(),
                        append,
                    },
                    &self.controls,
                )?;
                let printer = Printer::new((self.format)(), destination, &self.run);
                entry.insert(if tid.is_some() {
                    printer.without_notices()
                } else {
                    printer
                })
            }
        })
    }

    fn open_for_notices(&mut self) -> Result<()> {
        if self
            .notices
            .as_mut()
            .is_some_and(|it| !it.take().is_empty())
        {
            self.printer(None)?;
        }
        Ok(())
    }

    fn close(&mut self, tid: Tid, event: &Event<'_>) -> Result<()> {
        self.closed.insert(Some(tid));
        let printer = self.open.remove(&Some(tid));
        printer.map_or(Ok(()), |mut printer| {
            printer.finish(event.ended, event.wall)
        })
    }
}

impl EventSink for FilePerThread {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let tid = event.task.map(|task| task.tid);
        self.printer(tid)?.event(event)?;
        if let (
            Kind::Exit(Exit {
                successor: None, ..
            }),
            Some(tid),
        ) = (event.kind, tid)
        {
            self.close(tid, event)?;
        } else if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
        {
            self.close(former, event)?;
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.open_for_notices()?;
        for tid in std::mem::take(&mut self.unflushed) {
            if let Some(printer) = self.open.get_mut(&tid) {
                printer.pause(now)?;
                self.unflushed.extend(printer.holds_lines().then_some(tid));
            }
        }
        Ok(())
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let opened = self.open_for_notices();
        let finished = self
            .open
            .drain()
            .map(|(_, mut printer)| printer.finish(now, wall));
        finished.fold(opened, Result::and)
    }
}
