//! Every byte of a catalog, flipped in turn.

use std::sync::Arc;

use rayon::prelude::*;
use seine_tables::Store;
use seine_tables::catalog::oids;
use seine_tables::fs::FileSystem;
use seine_types::{Error, SqlState};

use crate::backups::{back_up, restore};
use crate::disk::{Disk, Failure, Fault};
use crate::model::{CATALOG, Model, SET_ASIDE, Table, open};
use crate::workload::{Step, run_all};

pub(crate) const STEPS: [Step; 6] = [
    Step::Create("a", 0..600),
    Step::Create("b", 0..2),
    Step::Delete("a", 100),
    Step::Delete("a", 151),
    Step::Flow("b", 2..3),
    Step::Append("b", 3..4),
];
/// The only segment file that they make.
pub(crate) const FIRST_FILE: &str = "segments/000000000001.parquet";

#[track_caller]
fn assert_names_catalog(error: &Error) {
    assert!(error.state() == SqlState::DATA_CORRUPTED && error.to_string().contains(CATALOG), "{error}");
}

/// Gives the tables that cannot be read, or `None` if the folder is refused.
fn lost_tables(disk: &Disk, model: &Model) -> Option<Vec<String>> {
    let damage = Store::check_on(Arc::new(disk.clone())).unwrap();
    assert_names_catalog(damage.first().expect("the check found nothing"));
    let store = open(disk).inspect_err(assert_names_catalog).ok();
    assert!(disk.names().contains(FIRST_FILE));
    let snapshot = store.as_ref()?.snapshot();
    let store = store?;
    let lost = model.tables.iter().filter(|(name, expected)| {
        let table = snapshot.relation_named(oids::FIRST_PUBLIC, name).unwrap();
        let shown = Table::shown(&store, &snapshot, table.oid).inspect_err(assert_names_catalog);
        shown.map(|shown| assert_eq!(shown, **expected)).is_err()
    });
    Some(lost.map(|(name, _)| name.clone()).collect())
}

pub(crate) fn flipped(disk: &Disk, place: usize) -> Disk {
    let mut bytes = disk.bytes(CATALOG);
    bytes[place] ^= 1 << (place % 8);
    disk.with_bytes(CATALOG, bytes)
}

#[test]
fn any_flipped_byte_is_named_even_in_the_last_commit_before_a_crash() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    let crashed = disk.after_kill();
    store.close().unwrap();
    // After a crash, zeros follow the last commit. They hold nothing, and recovery drops them.
    let bytes = crashed.bytes(CATALOG);
    let used = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    Model::recover(&flipped(&crashed, used + 100), std::slice::from_ref(&model)).unwrap();

    for (disk, size) in [(&crashed, used), (&disk, disk.bytes(CATALOG).len())] {
        let outcomes = (0..size).into_par_iter().map(|place| lost_tables(&flipped(disk, place), &model));
        let opened: Vec<_> = outcomes.flatten().collect();
        assert!(opened.iter().all(|lost| lost.len() <= 1));
        assert!(["a", "b"].iter().all(|name| opened.iter().any(|lost| lost == &[*name])));
    }
}

#[test]
fn a_catalog_that_is_cut_short_is_refused() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    store.close().unwrap();
    let bytes = disk.bytes(CATALOG);
    for size in 0..bytes.len() {
        assert_eq!(lost_tables(&disk.with_bytes(CATALOG, bytes[..size].to_vec()), &model), None);
    }
}

#[test]
fn other_tables_take_loads_after_a_crash_that_leaves_a_file_and_damage() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    // The load's file is made, and nothing can remove it.
    disk.fail(Fault { at: disk.operations().len() + 2, for_good: true, failure: Failure::Off });
    let files = disk.names();
    let load = Step::Append("b", 1000..1600);
    load.run(&store).unwrap_err();
    assert_eq!(disk.names().len(), files.len() + 1);

    let mut damaged = (0..).map(|place| flipped(&disk, place));
    let disk = damaged.find(|disk| lost_tables(disk, &model).is_some_and(|lost| lost == ["a"])).unwrap();
    assert!(disk.names().iter().filter(|name| !name.starts_with(SET_ASIDE)).eq(&files));
    load.run(&open(&disk).unwrap()).unwrap();
}

#[test]
fn a_damaged_table_stays_damaged_until_it_is_dropped() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    store.close().unwrap();
    let mut damaged = (0..).map(|place| flipped(&disk, place));
    let disk = damaged.find(|disk| lost_tables(disk, &model).is_some_and(|lost| lost == ["a"])).unwrap();

    let store = open(&disk).unwrap();
    for refused in [Step::Append("a", 700..701), Step::Truncate("a"), Step::Index("a"), Step::Merge("a")] {
        assert_names_catalog(&refused.run(&store).unwrap_err());
    }
    let target = Disk::default();
    let restored = Disk::default();
    assert_names_catalog(&back_up(&store, &target, None).unwrap()[0]);
    assert_names_catalog(&restore(&target, &restored)[0]);
    assert_eq!(lost_tables(&restored, &model).unwrap(), ["a"]);
    let salvaged = Disk::default();
    assert_eq!(Store::salvage(Arc::new(restored), Arc::new(salvaged.clone())).unwrap().lost, [""; 0]);
    Model::recover(&salvaged, std::slice::from_ref(&model)).unwrap();
    store.compact_catalog().unwrap();
    assert_eq!(lost_tables(&disk.after_kill(), &model).unwrap(), ["a"]);

    Step::Drop("a").run(&store).unwrap();
    store.close().unwrap();
    assert!(Store::check_on(Arc::new(disk.clone())).unwrap().is_empty());
    Model::recover(&disk, &[Step::Drop("a").expected(&model)]).unwrap();
}

#[test]
fn a_wrong_byte_in_the_header_or_in_a_head_costs_nothing() {
    const HEADER_AND_FIRST_HEAD: usize = 20 + 28;
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    for place in 0..HEADER_AND_FIRST_HEAD {
        let mut bytes = disk.bytes(CATALOG);
        bytes[place] ^= 0xA5;
        let disk = disk.with_bytes(CATALOG, bytes);
        assert_eq!(lost_tables(&disk, &model), Some(Vec::new()));
        assert!(Store::check_on(Arc::new(disk)).unwrap().is_empty(), "the start did not heal byte {place}");
    }
}

#[test]
fn a_checkpoint_a_backup_and_a_shutdown_each_heal_the_catalog_of_a_running_store() {
    let heals: [fn(&Store, &Disk) -> Disk; 3] = [
        |store, disk| store.compact_catalog().map(|()| disk.after_kill()).unwrap(),
        |store, disk| store.close().map(|()| disk.after_kill()).unwrap(),
        |store, _| {
            let target = Disk::default();
            let restored = Disk::default();
            assert!(back_up(store, &target, None).unwrap().is_empty());
            assert!(restore(&target, &restored).is_empty());
            restored
        },
    ];
    for heal in heals {
        let disk = Disk::default();
        let store = open(&disk).unwrap();
        let model = run_all(&store, &STEPS);
        disk.open(CATALOG).unwrap().write_at(20, &[0xFF; 1000]).unwrap();
        let late = Step::Append("a", 900..901);
        late.run(&store).unwrap();
        assert_names_catalog(&open(&disk.after_kill()).unwrap_err());
        let healed = heal(&store, &disk);
        assert!(Store::check_on(Arc::new(healed.clone())).unwrap().is_empty());
        Model::recover(&healed, &[late.expected(&model)]).unwrap();
    }
}

#[test]
fn an_older_catalog_destroys_no_segment() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let old_model = run_all(&store, &STEPS);
    let old_catalog = disk.bytes(CATALOG);
    let loads = [Step::Append("a", 1000..1600), Step::Create("c", 0..700), Step::Index("c")];
    let new_model = loads.iter().fold(old_model.clone(), |model, step| {
        step.run(&store).unwrap();
        step.expected(&model)
    });
    let new_catalog = disk.bytes(CATALOG);

    let disk = disk.with_bytes(CATALOG, old_catalog);
    let (store, _) = Model::recover(&disk, &[old_model]).unwrap();
    assert_eq!(disk.names().iter().filter(|name| name.starts_with(SET_ASIDE)).count(), 3);
    // Its files must not take the names of those that were set aside.
    Step::Create("d", 0..800).run(&store).unwrap();
    Model::recover(&disk.with_bytes(CATALOG, new_catalog), &[new_model]).unwrap();
}

#[test]
fn a_file_whose_removal_was_committed_is_deleted_after_a_crash() {
    let disk = Disk::default();
    let store = open(&disk).unwrap();
    let model = run_all(&store, &STEPS);
    let _reader = store.snapshot();
    Step::Drop("a").run(&store).unwrap();
    let crashed = disk.after_kill();
    assert!(crashed.names().contains(FIRST_FILE));
    Model::recover(&crashed, &[Step::Drop("a").expected(&model)]).unwrap();
    assert_eq!(crashed.names(), [CATALOG, "format"].map(str::to_owned).into());
}
