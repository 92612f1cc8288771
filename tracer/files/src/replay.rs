//! A file to read records from: a recording or a `perf.data`, told apart by their first bytes.

use std::{
    fs::{File, Metadata},
    io::{self, BufReader, Cursor, Read, Seek},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result, bail};

use super::{
    chosen::{ChosenSamples, Unheeded, choose},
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
    /// Whose samples to take, where the file has several events.
    pub event: Option<String>,
    pub guest: GuestDetail,
    pub perf: PerfDataOptions,
}

pub struct Replay {
    path: PathBuf,
    /// With only the chosen event, if one is.
    run: Run,
    /// That event's place in the file.
    chosen: Option<u16>,
    guest: GuestDetail,
    contents: ReplayInput,
}

enum ReplayInput {
    Ours(Box<Recording<Box<dyn Read>>>),
    Perfs(Box<PerfData<BufReader<ProgressFile>>>),
}

impl Replay {
    /// `-` is the standard input. With `shows_progress`, long work says how far it is on a terminal.
    pub fn open(path: &Path, options: &ReplayOptions, shows_progress: bool) -> Result<Self> {
        let contents =
            open(path, &options.perf, shows_progress).with_context(|| cannot_read(path))?;
        let mut run = match &contents {
            ReplayInput::Ours(recording) => recording.run.clone(),
            ReplayInput::Perfs(data) => data.run.clone(),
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

    /// When its last record was made, if that can be known before it is fed.
    pub fn ended(&self) -> Result<Option<Nanos>> {
        match &self.contents {
            ReplayInput::Perfs(data) => Ok(data.ended),
            ReplayInput::Ours(_) if !self.path.is_file() => Ok(None),
            ReplayInput::Ours(_) => {
                let mut again = Recording::open(BufReader::new(File::open(&self.path)?))?;
                again.feed(&mut Unheeded)?;
                Ok(Some(again.reached))
            }
        }
    }

    /// `None` for a recording.
    pub fn perfs_facts(&self) -> Option<&PerfFacts> {
        match &self.contents {
            ReplayInput::Ours(_) => None,
            ReplayInput::Perfs(data) => Some(&data.facts),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn run(&self) -> &Run {
        &self.run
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
            samples: !run.sampled.is_empty(),
            attached: captured.is_some_and(|captured| captured.attached),
            ..Sources::default()
        })
    }

    /// The first release's recordings do not say whether they have waits and faults. Of a
    /// `perf.data` only samples and tracepoints are read.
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
        let mut next = ChosenSamples {
            chosen: self.chosen,
            next: GuestFrames::new(&self.guest, consumer),
        };
        let (fed, reached, mut notices) = match self.contents {
            ReplayInput::Ours(mut file) => (file.feed(&mut next), file.reached, file.notices),
            ReplayInput::Perfs(mut data) => (data.feed(&mut next), data.reached, Vec::new()),
        };
        // Posted only now, so their place in the output does not depend on how decoding is spread.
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
    let perfs = |file: File, written| {
        let file = ProgressFile::new(file.try_clone()?, file.metadata()?.len(), shows_progress);
        let data = PerfData::open(BufReader::with_capacity(1 << 16, file), options, written)?;
        Ok(ReplayInput::Perfs(Box::new(data)))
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
        return perfs(perf_data::from_folder(folder)?, age(folder.metadata()?)?);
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

        Ok(ReplayInput::Ours(Box::new(recording)))
    } else if start == perf_data::SIGNATURE {
        file.by_ref().take(8).read_to_end(&mut start)?;
        let whole = match start.ends_with(&perf_data::PIPE_HEADER.to_le_bytes()) {
            true => perf_data::from_pipe(BufReader::new(file))?,
            false if metadata.is_file() => file.into_file()?,
            false => perf_data::copied(Cursor::new(start).chain(file))?,
        };
        perfs(whole, age(metadata)?)
    } else if start.iter().eq(perf_data::SIGNATURE.iter().rev()) {
        bail!("it is a perf.data from a big-endian machine");
    } else {
        bail!(Failure::new("it is neither a recording nor a perf.data").remedy(remedy));
    }
}
