//! Why a requested function or static probe cannot be probed.

use std::{fmt, sync::Arc};

use super::sites::Hazard;

pub struct RefusedProbe {
    pub name: Arc<str>,
    pub cause: RefusalCause,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefusalCause {
    Hazard(Hazard),
    Ifunc,
    Semaphore,
}

impl RefusedProbe {
    pub(super) fn new(name: &Arc<str>, cause: impl Into<RefusalCause>) -> Self {
        Self {
            name: name.clone(),
            cause: cause.into(),
        }
    }

    pub fn remedy(&self) -> Option<String> {
        let name = self.name.trim_start_matches('_');
        (self.cause == RefusalCause::Ifunc)
            .then(|| format!("--func '__{name}_*', with the library's debug symbols"))
    }
}

impl From<Hazard> for RefusalCause {
    fn from(hazard: Hazard) -> Self {
        Self::Hazard(hazard)
    }
}

impl fmt::Display for RefusalCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hazard(hazard) => hazard.fmt(formatter),
            Self::Ifunc => formatter
                .write_str("it is an IFUNC: the dynamic linker picks one of several versions"),
            Self::Semaphore => {
                formatter.write_str("its semaphore is not in the file's writable data")
            }
        }
    }
}
