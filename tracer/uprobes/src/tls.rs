//! The functions of TLS libraries that `--tls` probes, and the meaning of their arguments.

use std::{ops::Range, sync::Arc};

use rtrace_ebpf::{
    plaintext::{
        operation::{FREE, READ, WRITE},
        value::{BUFFER, COUNT_AT, IS_NARROW, LENGTH, LIMIT, OPERATION, SESSION},
    },
    uprobe::{UprobeSpec, role},
};
use rustc_hash::FxHashSet;

use super::{
    file::ProbedFile,
    refusal::RefusedProbe,
    registers::{self, argument, constant, first_arguments},
    sites::{Hazard, SiteRequirements},
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_stacks::{
    elf::look_up,
    runtimes::{self, CodeConventions},
};

/// A function's name, its operation, and the meaning of each argument.
type TlsFunction = (&'static str, u64, &'static [usize]);

const RETURNS_COUNT: &[usize] = &[SESSION, BUFFER, LENGTH];
const STORES_COUNT: &[usize] = &[SESSION, BUFFER, LENGTH, COUNT_AT];

/// BoringSSL has the same functions, apart from the `_ex` forms.
const OPENSSL: [TlsFunction; 5] = [
    ("SSL_free", FREE, &[SESSION]),
    ("SSL_read", READ, RETURNS_COUNT),
    ("SSL_write", WRITE, RETURNS_COUNT),
    ("SSL_read_ex", READ, STORES_COUNT),
    ("SSL_write_ex", WRITE, STORES_COUNT),
];
const GO: [TlsFunction; 2] = [
    ("crypto/tls.(*Conn).Read", READ, RETURNS_COUNT),
    ("crypto/tls.(*Conn).Write", WRITE, RETURNS_COUNT),
];

impl ProbedFile {
    /// The probes for the TLS libraries in this file, which copy up to `limit` bytes of each call.
    pub(crate) fn plan_tls(&self, limit: usize) -> Vec<Result<UprobePlan, RefusedProbe>> {
        let mut plans = Vec::new();
        if look_up(&self.elf, "SSL_free").is_some() {
            let found = OPENSSL.map(|it| Some((it, look_up(&self.elf, it.0)?)));
            plans.extend(self.plan_library(found, &CodeConventions::C, limit));
        }
        // Go passes arguments in registers in every version whose function table can be read.
        if self.conventions.tasks.is_some() && runtimes::function_table(&self.elf).is_ok() {
            let found = GO.map(|it| {
                let mut all = self.symbols().functions();
                Some((it, all.find(|(name, ..)| *name == it.0.as_bytes())?.1))
            });
            plans.extend(self.plan_library(found, self.conventions, limit));
        }
        plans
    }

    /// If one function cannot be probed, only the refusals are returned, since a stream with
    /// unknown holes would be paired wrongly.
    fn plan_library(
        &self,
        found: impl IntoIterator<Item = Option<(TlsFunction, Range<u64>)>>,
        conventions: &CodeConventions,
        limit: usize,
    ) -> Vec<Result<UprobePlan, RefusedProbe>> {
        let mut returns = FxHashSet::default();
        let plan = |(function, code): (TlsFunction, _)| {
            let name = Arc::from(function.0);
            let points = self.tls_points(function, code, conventions);
            let points = points.map_err(|hazard| RefusedProbe::new(&name, hazard))?;
            // The entry says what the function does with its buffer, but its `ret` says how the
            // result is to be read. So two functions cannot share one.
            if !points.iter().all(|(address, _)| returns.insert(*address)) {
                return Err(RefusedProbe::new(&name, Hazard::NotUnderstood));
            }
            let spec = spec_of(function, conventions, limit);
            Ok(self.unprinted_plan(name, spec, points.into_iter()))
        };
        let mut plans = Vec::from_iter(found.into_iter().flatten().map(plan));
        let has_refusal = plans.iter().any(Result::is_err);
        plans.retain(|plan| plan.is_err() || !has_refusal);
        plans
    }

    /// The addresses of a function's breakpoints, with their roles.
    fn tls_points(
        &self,
        (_, operation, meanings): TlsFunction,
        code: Range<u64>,
        conventions: &CodeConventions,
    ) -> Result<Vec<(u64, u16)>, Hazard> {
        let needs = SiteRequirements {
            registers: first_arguments(meanings.len(), conventions),
            exits: operation != FREE,
        };
        let sites = self.code().function_sites(code, needs)?;
        // A repeated entry would offer its bytes twice, and a tail call has no result.
        if needs.exits && (sites.loops || sites.exits.iter().any(|it| it.1 != role::RETURN)) {
            return Err(Hazard::NoExit);
        }
        let exits = sites.exits.iter().map(|it| (it.0, role::TLS_RETURN));
        Ok(exits.chain([(sites.entry, role::TLS_ENTRY)]).collect())
    }
}

fn spec_of(
    (_, operation, meanings): TlsFunction,
    conventions: &CodeConventions,
    limit: usize,
) -> UprobeSpec {
    let mut spec = UprobeSpec::default();
    spec.values[OPERATION] = constant(operation.cast_signed());
    spec.values[LIMIT] = constant(limit.min(1 << 28) as i64);
    let is_narrow = conventions.tasks.is_none() && meanings == RETURNS_COUNT;
    spec.values[IS_NARROW] = constant(is_narrow.into());
    for (index, meaning) in meanings.iter().enumerate() {
        spec.values[*meaning] = argument(index, conventions);
    }
    let goroutine = conventions.tasks.as_ref();
    spec.goroutine = goroutine
        .and_then(|it| registers::named(registers::native(it.register)))
        .unwrap_or_default();
    spec
}
