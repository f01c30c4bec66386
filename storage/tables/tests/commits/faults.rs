//! Fails every I/O operation of a seeded workload in turn, and cuts the power at each.
//!
//! The workload is a chain of *lives*. A life opens the folder, runs a few steps, and may shut down.
//! It is lived once on a sound disk, to list its operations, and then three times for each of them:
//! the operation fails once, it and all later ones fail, or the power goes. The next life starts from
//! one of the crashes, so recovery has work to do while its own operations fail.
//!
//! `FAULT_POINTS` sets how many operations are covered, and `SEED` the workload.

use std::collections::BTreeSet;
use std::env;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use seine_tables::Store;
use seine_types::{Error, Result, SqlState, bail};

use crate::disk::{Disk, Failure, Fault};
use crate::model::{CATALOG, Model, open};
use crate::workload::Step;

const DEFAULT_POINTS: u64 = 2000;
const STEPS_IN_A_LIFE: usize = 4;

struct Life {
    disk: Disk,
    before: Model,
    steps: Vec<Step>,
    shuts_down: bool,
}

/// The end of a life, with the process still there: nothing has been dropped or cleaned up.
struct End {
    disk: Disk,
    /// All that was acknowledged, and perhaps the step that failed.
    allowed: Vec<Model>,
    _store: Option<Arc<Store>>,
}

impl Life {
    fn live(&self, fault: Option<Fault>) -> Result<End> {
        let disk = self.disk.after_kill();
        fault.into_iter().for_each(|fault| disk.fail(fault));
        let mut model = self.before.clone();
        let store = match open(&disk) {
            Ok(store) => store,
            Err(_) if fault.is_some() => return Ok(End { disk, allowed: vec![model], _store: None }),
            Err(error) => return Err(error),
        };
        for step in &self.steps {
            let next = step.expected(&model);
            if let Err(error) = step.run(&store) {
                let fault = fault.ok_or_else(|| error.clone())?;
                if !goes_on(&disk, &store, &model, fault, &error, step)? {
                    return Ok(End { disk, allowed: vec![model, next], _store: Some(store) });
                }
            }
            model = next;
        }
        if self.shuts_down {
            store.close().or_else(|error| fault.map(|_| ()).ok_or(error))?;
        }
        Ok(End { disk, allowed: vec![model], _store: Some(store) })
    }

    /// Lives through a fault, and recovers from each way in which that can end.
    fn survive(&self, fault: Fault, random: &mut StdRng) -> Result<()> {
        let end = self.live(Some(fault))?;
        if fault.failure == Failure::Off {
            Model::recover(&end.disk.after_power_cut(random, 0.0), &end.allowed)?;
            return Model::recover(&end.disk.after_power_cut(random, 0.6), &end.allowed).map(|_| ());
        }
        // What a restart shows must outlast a power cut, even if its commit was never acknowledged.
        let restarted = end.disk.after_kill();
        let (_store, shown) = Model::recover(&restarted, &end.allowed)?;
        let chance = if random.random() { 0.0 } else { 0.5 };
        Model::recover(&restarted.after_power_cut(random, chance), &[shown]).map(|_| ())
    }
}

/// Checks the store after a step has failed, and tries the step again. Tells whether that worked.
fn goes_on(
    disk: &Disk,
    store: &Arc<Store>,
    model: &Model,
    fault: Fault,
    error: &Error,
    step: &Step,
) -> Result<bool> {
    if fault.failure == Failure::Off {
        return Ok(false);
    }
    let operation = &disk.operations()[fault.at];
    let stops = operation.starts_with("sync")
        || (operation.starts_with("rename") && fault.failure == Failure::Broken);
    let has_stopped = |error: &Error| error.to_string().contains("writing has stopped");
    let expected = if fault.failure == Failure::Full { SqlState::DISK_FULL } else { SqlState::IO_ERROR };
    if error.state() != expected && !has_stopped(error) {
        bail!(INTERNAL_ERROR, "the error is {} {error}", error.state().code());
    }
    if disk.inspect(|| Model::shown(store))? != *model {
        bail!(INTERNAL_ERROR, "a step shows though it failed");
    }
    if fault.for_good {
        return Ok(false);
    }
    if stops {
        // Even though the disk is well again.
        return match Step::Create("late", 0..1).run(store) {
            Err(error) if has_stopped(&error) => Ok(false),
            _ => bail!(INTERNAL_ERROR, "writing went on after a failed sync"),
        };
    }
    Model::recover(&disk.after_kill(), std::slice::from_ref(model))?;
    step.run(store).map(|()| true)
}

#[derive(Debug, Default)]
struct Coverage {
    points: u64,
    /// The first words of the steps, and of the operations.
    kinds: BTreeSet<String>,
}

/// Stops at the first fault that the store does not survive.
fn explore(disk: Disk, seed: u64, points: u64, failures: &[Option<bool>]) -> Result<Coverage, String> {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut life = Life { disk, before: Model::default(), steps: Vec::new(), shuts_down: false };
    let mut coverage = Coverage::default();
    let mut next_value = 0;
    while coverage.points < points {
        let mut model = life.before.clone();
        life.steps.clear();
        for _ in 0..STEPS_IN_A_LIFE {
            let step = Step::draw(random, &model, &mut next_value);
            model = step.expected(&model);
            life.steps.push(step);
        }
        life.shuts_down = random.random_bool(0.2);
        let describe = |what: String, error: Error| format!("{error}\n{what}\nSEED={seed}, {:?}", life.steps);
        let operations =
            life.live(None).map_err(|error| describe("no fault".into(), error))?.disk.operations();

        let first_point = coverage.points;
        operations.par_iter().enumerate().try_for_each(|(at, operation)| {
            let random = &mut StdRng::seed_from_u64(seed << 32 | (first_point + at as u64));
            failures.iter().try_for_each(|&for_good| {
                let failure = match for_good {
                    None => Failure::Off,
                    Some(_) if random.random() => Failure::Full,
                    Some(_) => Failure::Broken,
                };
                let fault = Fault { at, for_good: for_good.unwrap_or(true), failure };
                life.survive(fault, random)
                    .map_err(|error| describe(format!("{operation}: {fault:?}"), error))
            })
        })?;
        coverage.points += operations.len() as u64;
        let names = life.steps.iter().map(|step| format!("{step:?}")).chain(operations.iter().cloned());
        coverage.kinds.extend(names.map(|name| name.split(['(', ' ']).next().unwrap().to_owned()));

        // Late, so that most of the steps count.
        let at = operations.len() - random.random_range(0..operations.len() / 4);
        let crash = |error| describe(format!("a power cut at operation {at}"), error);
        let end = life.live(Some(Fault { at, for_good: true, failure: Failure::Off })).map_err(crash)?;
        let disk = end.disk.after_power_cut(random, 0.6);
        let (_, before) = Model::recover(&disk.after_kill(), &end.allowed).map_err(crash)?;
        life.disk = disk;
        life.before = before;
    }
    Ok(coverage)
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn every_acknowledged_commit_survives_every_fault() {
    let seed = setting("SEED", 1);
    let points = setting("FAULT_POINTS", DEFAULT_POINTS);
    let coverage = explore(Disk::default(), seed, points, &[Some(false), Some(true), None]);
    let coverage = coverage.unwrap_or_else(|report| panic!("{report}"));
    let steps = "Create Append Flow Update Delete Index Merge Cluster CompactCatalog";
    let operations = "open create rename remove list measure read write resize sync";
    for kind in [steps, operations].into_iter().flat_map(str::split_whitespace) {
        assert!(coverage.kinds.contains(kind) || points < DEFAULT_POINTS, "no {kind} was covered");
    }
}

#[test]
fn any_removed_sync_is_caught() {
    for ending in [".parquet", ".index", "segments/", CATALOG, "draft", "./"] {
        let disk = Disk::default();
        disk.ignore_syncs(ending);
        assert!(explore(disk, 1, DEFAULT_POINTS, &[None]).is_err(), "nothing needs the syncs of {ending}");
    }
}

#[test]
fn a_store_is_unhealthy_for_as_long_as_its_catalog_refuses_writes() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    disk.fail(Fault { at: disk.operations().len(), for_good: true, failure: Failure::Broken });
    Step::Create("a", 0..1).run(&store).unwrap_err();
    assert!(!store.can_write());
    disk.fail(Fault { at: usize::MAX, for_good: false, failure: Failure::Broken });
    assert!(store.can_write());
    Step::Create("a", 0..1).run(&store).unwrap();
}
