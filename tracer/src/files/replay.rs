//! A file to read records from: a recording or a `perf.data`, told apart by their first bytes.

use std::{
    fs::File,
    io::{self, BufReader, Cursor, Read, Seek},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result, bail};

use super::{
    perf_data::{self, PerfData},
    progress::ProgressFile,
    recording::{self, CapturedDetail, Recording},
};
use crate::{
    failure::{Failure, warn},
    model::{CallCoverage, LateNames, Nanos, RecordSink, Run, Sources, StopTrace},
};

pub struct Replay {
    path: PathBuf,
    contents: ReplayInput,
}

enum ReplayInput {
    Ours(Box<Recording<Box<dyn Read>>>),
    Perfs(Box<PerfData<BufReader<ProgressFile>>>),
}

impl Replay {
    /// `-` is the standard input. With `shows_progress`, long work says how far it is on a terminal.
    pub fn open(
        path: &Path,
        options: &perf_data::PerfDataOptions,
        shows_progress: bool,
    ) -> Result<Self> {
        let contents = open(path, options, shows_progress).with_context(|| cannot_read(path))?;
        let path = path.into();
        Ok(Self { path, contents })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn run(&self) -> &Run {
        match &self.contents {
            ReplayInput::Ours(recording) => &recording.run,
            ReplayInput::Perfs(data) => &data.run,
        }
    }

    /// `None` if it holds no calls.
    pub fn captured(&self) -> Option<CapturedDetail> {
        match &self.contents {
            ReplayInput::Ours(recording) => recording.captured,
            ReplayInput::Perfs(_) => None,
        }
    }

    /// What it is known to hold. Unless [`Self::lists_sources`], its records may show more.
    pub fn sources(&self) -> Sources {
        let (run, captured) = (self.run(), self.captured());
        run.sources.unwrap_or(Sources {
            calls: match captured {
                Some(captured) if captured.has_all_calls => CallCoverage::All,
                Some(_) => CallCoverage::Some,
                None => CallCoverage::None,
            },
            samples: run.sampled.is_some(),
            attached: captured.is_some_and(|captured| captured.attached),
            ..Sources::default()
        })
    }

    /// The first release's recordings do not say whether they have waits and faults. Of a
    /// `perf.data` only samples are read.
    pub fn lists_sources(&self) -> bool {
        self.run().sources.is_some() || matches!(self.contents, ReplayInput::Perfs(_))
    }

    /// Feeds the consumer and finishes it, and says whether the file was whole. Damage to it ends
    /// this early, with a warning.
    pub fn feed(self, consumer: &mut impl RecordSink) -> Result<bool> {
        self.feed_telling(consumer, |_, _| Ok(()))
    }

    /// Likewise, and `damaged` tells the consumer of any damage before it is finished.
    pub fn feed_telling<C: RecordSink>(
        self,
        consumer: &mut C,
        damaged: impl FnOnce(&mut C, Nanos) -> Result<()>,
    ) -> Result<bool> {
        let (fed, reached) = match self.contents {
            ReplayInput::Ours(mut recording) => (recording.feed(consumer), recording.reached),
            ReplayInput::Perfs(mut data) => (data.feed(consumer), data.reached),
        };
        let told = match fed {
            Ok(Some(_)) => damaged(consumer, reached),
            _ => Ok(()),
        };
        let finished = told.and(consumer.finish(reached));
        if let Ok(Some(flaw)) = &fed {
            warn(format_args!("{} {flaw}", self.path.display()));
        }
        let is_whole = matches!(fed, Ok(None));
        let mut errors = [fed.err(), finished.err()].into_iter().flatten();
        errors
            .find(|error| !error.is::<StopTrace>())
            .map_or(Ok(is_whole), Err)
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn open(
    path: &Path,
    options: &perf_data::PerfDataOptions,
    shows_progress: bool,
) -> Result<ReplayInput> {
    let file = File::open(if path == Path::new("-") {
        "/dev/stdin".as_ref()
    } else {
        path
    })?;
    let metadata = file.metadata()?;
    let mut late = LateNames::default();
    if metadata.is_file() {
        let start = (&file).stream_position()?;
        late = recording::late_names(&file);
        (&file).seek(io::SeekFrom::Start(start))?;
    }
    let mut file = ProgressFile::new(file, metadata.len(), shows_progress);
    let mut start = Vec::new();
    file.by_ref().take(8).read_to_end(&mut start)?;
    let remedy = "a file from `rtrace record` or `perf record`";
    if start.is_empty() {
        bail!(Failure::new("it is empty").remedy(remedy));
    } else if recording::SIGNATURE.starts_with(&start) {
        let whole: Box<dyn Read> = Box::new(Cursor::new(start).chain(BufReader::new(file)));
        let mut recording = Recording::open(whole)?;
        recording.late = late;
        if let Some(wanted) = &options.event
            && !recording
                .run
                .sampled
                .as_ref()
                .is_some_and(|name| name.starts_with(wanted))
        {
            bail!(Failure::usage(format!("it has no event {wanted}")).remedy("no --event"));
        }
        Ok(ReplayInput::Ours(Box::new(recording)))
    } else if start == perf_data::SIGNATURE {
        file.rewind()
            .map_err(|_: io::Error| Failure::new("a perf.data cannot be read from a pipe"))?;
        let written = metadata
            .modified()?
            .duration_since(UNIX_EPOCH)
            .map_or(Nanos(0), Nanos::from);
        let file = BufReader::with_capacity(1 << 16, file);
        Ok(ReplayInput::Perfs(Box::new(PerfData::open(
            file, options, written,
        )?)))
    } else if start.iter().eq(perf_data::SIGNATURE.iter().rev()) {
        bail!("it is a perf.data from a big-endian machine");
    } else {
        bail!(Failure::new("it is neither a recording nor a perf.data").remedy(remedy));
    }
}
