//! A file to read records from: a recording or a `perf.data`, told apart by their first bytes.

use std::{
    fs::{File, Metadata},
    io::{self, BufReader, Cursor, Read, Seek},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result, bail};

use super::{
    chosen::{ChosenSamples, DiscardingSink, choose},
    perf_data::{self, PerfData, PerfDataOptions, PerfFacts},
    progress::ProgressFile,
    recording::{self, CapturedDetail, Recording},
};
use rtrace_model::{
    CallCoverage, LateNames, Nanos, Notice, RecordSink, Run, Sources, StopTrace,
    failure::{Failure, warn},
};
use rtrace_stacks::{GuestDetail, GuestFrames};

#[derive(Default)]
pub struct ReplayOptions {
    /// The event whose samples to read, if the file has several.
    pub event: Option<String>,
    pub guest: GuestDetail,
    pub perf: PerfDataOptions,
}

pub struct Replay {
    path: PathBuf,
    /// The file's run. If an event is chosen, `sampled` lists only that event.
    run: Run,
    /// The chosen event's index in the file.
    chosen: Option<u16>,
    guest: GuestDetail,
    contents: ReplayInput,
}

enum ReplayInput {
    Recording(Box<Recording<Box<dyn Read>>>),
    PerfData(Box<PerfData<BufReader<ProgressFile>>>),
}

impl Replay {
    /// `-` is the standard input. With `shows_progress`, a slow read shows its progress on a
    /// terminal.
    pub fn open(path: &Path, options: &ReplayOptions, shows_progress: bool) -> Result<Self> {
        let contents =
            open(path, &options.perf, shows_progress).with_context(|| cannot_read(path))?;
        let mut run = match &contents {
            ReplayInput::Recording(recording) => recording.run.clone(),
            ReplayInput::PerfData(data) => data.run.clone(),
        };
        let chosen = options
            .event
            .as_deref()
            .map(|wanted| choose(&run.sampled, wanted));
        let chosen = chosen.transpose().with_context(|| cannot_read(path))?;
        if let Some(place) = chosen {
            run.sampled = vec![run.sampled.swap_remove(place.into())];
        }
        let mut guest = options.guest.clone();
        guest.is_apart |= run.sources.is_some_and(|it| it.guests);
        Ok(Self {
            path: path.into(),
            run,
            chosen,
            guest,
            contents,
        })
    }

    /// The time of the file's last record, if that can be found before `feed`.
    pub fn ended(&self) -> Result<Option<Nanos>> {
        match &self.contents {
            ReplayInput::PerfData(data) => Ok(data.ended),
            ReplayInput::Recording(_) if !self.path.is_file() => Ok(None),
            ReplayInput::Recording(_) => {
                let mut again = Recording::open(BufReader::new(File::open(&self.path)?))?;
                again.feed(&mut DiscardingSink)?;
                Ok(Some(again.reached))
            }
        }
    }

    /// The metadata of a `perf.data`. `None` for an rtrace recording.
    pub fn perfs_facts(&self) -> Option<&PerfFacts> {
        match &self.contents {
            ReplayInput::Recording(_) => None,
            ReplayInput::PerfData(data) => Some(&data.facts),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// How much of each syscall was captured. `None` if the file holds no syscalls.
    pub fn captured(&self) -> Option<CapturedDetail> {
        match &self.contents {
            ReplayInput::Recording(recording) => recording.captured,
            ReplayInput::PerfData(_) => None,
        }
    }

    /// The sources that the file is known to hold. Unless [`Self::lists_sources`], it may hold
    /// more.
    pub fn sources(&self) -> Sources {
        let (run, captured) = (self.run(), self.captured());
        run.sources.unwrap_or(Sources {
            calls: match captured {
                Some(captured) if captured.has_all_calls => CallCoverage::All,
                Some(_) => CallCoverage::Some,
                None => CallCoverage::None,
            },
            samples: !run.sampled.is_empty(),
            attached: captured.is_some_and(|captured| captured.attached),
            ..Sources::default()
        })
    }

    /// Whether [`Self::sources`] is complete. The first release's recordings do not say whether
    /// they have waits and faults. From a `perf.data`, only samples and tracepoints are read.
    pub fn lists_sources(&self) -> bool {
        self.run().sources.is_some() || matches!(self.contents, ReplayInput::PerfData(_))
    }

    /// Feeds `consumer`, calls its `finish`, and returns whether the file was intact. Damage ends
    /// the replay early, with a warning.
    pub fn feed(self, consumer: &mut impl RecordSink) -> Result<bool> {
        self.feed_telling(consumer, |_, _| Ok(()))
    }

    /// Like [`Self::feed`], but calls `damaged` before `finish` if the file is damaged.
    pub fn feed_telling<C: RecordSink>(
        self,
        consumer: &mut C,
        damaged: impl FnOnce(&mut C, Nanos) -> Result<()>,
    ) -> Result<bool> {
        let mut next = ChosenSamples {
            chosen: self.chosen,
            next: GuestFrames::new(&self.guest, consumer),
        };
        let (fed, reached, mut notices) = match self.contents {
            ReplayInput::Recording(mut file) => (file.feed(&mut next), file.reached, file.notices),
            ReplayInput::PerfData(mut data) => (data.feed(&mut next), data.reached, Vec::new()),
        };
        // Post the notices only now, so that their place in the output does not depend on the
        // number of decoding threads.
        notices.retain(Notice::post);
        let told = match fed {
            Ok(Some(_)) => damaged(consumer, reached),
            _ => Ok(()),
        };
        let finished = told.and(consumer.finish(reached));
        for notice in notices {
            warn(format_args!(
                "when {} was recorded: {notice}",
                self.path.display()
            ));
        }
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

fn open(path: &Path, options: &PerfDataOptions, shows_progress: bool) -> Result<ReplayInput> {
    let open_perf_data = |file: File, written| {
        let file = ProgressFile::new(file.try_clone()?, file.metadata()?.len(), shows_progress);
        let data = PerfData::open(BufReader::with_capacity(1 << 16, file), options, written)?;
        Ok(ReplayInput::PerfData(Box::new(data)))
    };
    let age = |metadata: Metadata| {
        anyhow::Ok(
            metadata
                .modified()?
                .duration_since(UNIX_EPOCH)
                .map_or(Nanos(0), Nanos::from),
        )
    };
    if let Some(folder) = perf_data::folder_of(path) {
        return open_perf_data(perf_data::from_folder(folder)?, age(folder.metadata()?)?);
    }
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

        Ok(ReplayInput::Recording(Box::new(recording)))
    } else if start == perf_data::SIGNATURE {
        file.by_ref().take(8).read_to_end(&mut start)?;
        let whole = match start.ends_with(&perf_data::PIPE_HEADER.to_le_bytes()) {
            true => perf_data::from_pipe(BufReader::new(file))?,
            false if metadata.is_file() => file.into_file()?,
            false => perf_data::copied(Cursor::new(start).chain(file))?,
        };
        open_perf_data(whole, age(metadata)?)
    } else if start.iter().eq(perf_data::SIGNATURE.iter().rev()) {
        bail!("it is a perf.data from a big-endian machine");
    } else {
        bail!(Failure::new("it is neither a recording nor a perf.data").remedy(remedy));
    }
}
