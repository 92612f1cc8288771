//! Refuses, by name, a flag that a report does not accept.

use crate::{
    features::{Feature, GivenFlag},
    report::Report,
};
use rtrace_model::failure::Failure;

impl Report {
    /// Fails at the first of `given` that the report does not accept.
    pub fn check(&self, given: impl IntoIterator<Item = GivenFlag>) -> Result<(), Failure> {
        let mut given = given.into_iter();
        let Some((feature, flag)) = given.find(|(feature, _)| !self.accepts.has(*feature)) else {
            return Ok(());
        };
        let Self { name, purpose, .. } = self;
        let failure = Failure::usage(format!("{name} {purpose}, so it does not go with {flag}"));
        Err(failure.remedy(self.remedy(feature, flag)))
    }

    fn remedy(&self, feature: Feature, flag: &str) -> String {
        use Feature::*;
        let name = self.name;
        match feature {
            SignalFilter | Dumps if self.accepts.has(CallFilter) => {
                format!("{name} without {flag}")
            }
            CallFilter | SignalFilter | Dumps if self.accepts.has(EventFilter) => {
                "--duration MS for the slow ones, or -Z for those that fail".into()
            }
            CallFilter | SignalFilter | EventFilter => format!("{name} without filters"),
            TimeSources | Stacks | Uring | Probes | Guest if self.record_help.is_some() => {
                format!("record {name} {flag}, and then script {name}")
            }
            TimeSources | Stacks | Uring | Probes | Guest | Summary | PerfFields => {
                "one run for each".into()
            }
            NoFollow => "following child processes, which is -f under the name strace".into(),
            Dumps | FlightRecorder | EventTriggers | RateLimit | FilePerThread | NoSyscalls
            | SomeThreads | PartsOfThreads => format!("{name} without {flag}"),
        }
    }
}
