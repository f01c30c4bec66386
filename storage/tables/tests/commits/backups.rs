//! Generations of a backup: what they hold, what they copy, and what a fault or damage does to them.

use std::num::NonZeroUsize;
use std::slice;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use seine_tables::fs::FileSystem;
use seine_tables::{Backup, BackupOptions, Medium, Store};
use seine_types::{Cancel, Error, Result, SqlState};

use crate::damage::FIRST_FILE;
use crate::disk::{Disk, Failure, Fault};
use crate::model::{Model, open};
use crate::overlaps::STEPS;
use crate::workload::{Step, run_all};

fn backup_on(target: &Disk) -> Backup {
    Backup::new(Arc::new(target.clone()), Medium::Disk)
}

pub(crate) fn back_up(store: &Store, target: &Disk, keep: Option<usize>) -> Result<Vec<Error>> {
    let options =
        BackupOptions { now_micros: 0, keep: keep.and_then(NonZeroUsize::new), may_take_over: true };
    store.back_up(&backup_on(target), options, &Cancel::default())
}

/// Restores the newest generation, and gives the damage.
pub(crate) fn restore(target: &Disk, restored: &Disk) -> Vec<Error> {
    let backup = backup_on(target);
    backup.restore(backup.generation_at(None).unwrap(), Arc::new(restored.clone())).unwrap()
}

/// What each generation shows, oldest first, once it has been restored and the power has gone.
fn generations(target: &Disk) -> Vec<Model> {
    let backup = backup_on(target);
    let shown = |generation| {
        let restored = Disk::default();
        assert!(backup.restore(generation, Arc::new(restored.clone())).unwrap().is_empty());
        Model::shown(&open(&without_power(&restored)).unwrap()).unwrap()
    };
    backup.generations().unwrap().into_iter().map(shown).collect()
}

fn without_power(disk: &Disk) -> Disk {
    disk.after_power_cut(&mut StdRng::seed_from_u64(0), 0.0)
}

fn files(target: &Disk) -> Vec<String> {
    target.names().into_iter().filter(|name| name.starts_with("files/")).collect()
}

fn overwrite(disk: &Disk, name: &str) {
    disk.open(name).unwrap().write_at(100, b"damage").unwrap();
}

#[test]
fn a_generation_holds_what_was_committed_when_it_began() {
    let store = open(&Disk::default()).unwrap();
    let target = Disk::default();
    let before = run_all(&store, &STEPS);
    let writer = store.clone();
    let changes = [Step::Merge("a"), Step::Drop("b"), Step::Flow("a", 5000..5001), Step::CompactCatalog];
    target.before_create(move || _ = run_all(&writer, &changes));
    back_up(&store, &target, None).unwrap();
    assert_ne!(Model::shown(&store).unwrap(), before);
    assert_eq!(generations(&without_power(&target)), [before]);
}

#[test]
fn a_generation_copies_only_new_files_and_keep_removes_only_unneeded_ones() {
    let store = open(&Disk::default()).unwrap();
    let target = Disk::default();
    run_all(&store, &STEPS);
    let mut models = Vec::new();
    let changes =
        [Step::CompactCatalog, Step::Append("a", 5000..5600), Step::Delete("a", 7), Step::Drop("b")];
    for (change, new_files) in changes.iter().zip([4, 1, 0, 0]) {
        change.run(&store).unwrap();
        let earlier = target.operations().len();
        back_up(&store, &target, None).unwrap();
        let operations = target.operations();
        assert_eq!(
            operations[earlier..].iter().filter(|done| done.starts_with("create files/")).count(),
            new_files
        );
        models.push(Model::shown(&store).unwrap());
    }
    assert_eq!(generations(&target), models);

    back_up(&store, &target, Some(3)).unwrap();
    assert_eq!(generations(&target), [&models[2], &models[3], &models[3]].map(Model::clone));
    assert_eq!(files(&target).len(), 5);
    back_up(&store, &target, Some(1)).unwrap();
    assert_eq!((generations(&target), files(&target).len()), (models[3..].to_vec(), 3));
}

#[test]
fn a_restored_store_adds_to_the_same_backup_and_another_store_cannot() {
    let store = open(&Disk::default()).unwrap();
    let target = Disk::default();
    let restored = Disk::default();
    let first = run_all(&store, &STEPS);
    back_up(&store, &target, None).unwrap();
    restore(&target, &restored);
    // The two give one id to different segments.
    let mut models = vec![first];
    for (store, values) in [(store, 5000..5600), (open(&restored).unwrap(), 6000..6600)] {
        Step::Append("a", values).run(&store).unwrap();
        back_up(&store, &target, None).unwrap();
        models.push(Model::shown(&store).unwrap());
    }
    let stranger = back_up(&open(&Disk::default()).unwrap(), &target, Some(1));
    assert_eq!(stranger.unwrap_err().state(), SqlState::DUPLICATE_FILE);
    assert_eq!(generations(&target), models);
}

#[test]
fn no_fault_spoils_an_earlier_generation_or_leaves_half_a_new_one() {
    let store = open(&Disk::default()).unwrap();
    let earlier = Disk::default();
    let old = run_all(&store, &STEPS);
    back_up(&store, &earlier, None).unwrap();
    run_all(&store, &[Step::Drop("b"), Step::Create("c", 0..700)]);
    let new = Model::shown(&store).unwrap();
    let sound = earlier.after_kill();
    back_up(&store, &sound, Some(1)).unwrap();

    for at in 0..sound.operations().len() {
        let full = earlier.after_kill();
        full.fail(Fault { at, for_good: false, failure: Failure::Full });
        match back_up(&store, &full, Some(1)) {
            Ok(_) => assert_eq!(generations(&full).last(), Some(&new)),
            Err(_) => assert_eq!(full.names(), earlier.names(), "{}", sound.operations()[at]),
        }

        let off = earlier.after_kill();
        off.fail(Fault { at, for_good: true, failure: Failure::Off });
        let is_acknowledged = back_up(&store, &off, Some(1)).is_ok();
        let left = off.after_power_cut(&mut StdRng::seed_from_u64(at as u64), 0.5);
        let shown = generations(&left);
        assert!(shown.iter().all(|model| [&old, &new].contains(&model)));
        assert!(shown.last() == Some(&new) || (!is_acknowledged && shown == slice::from_ref(&old)));

        assert!(back_up(&store, &left, Some(1)).unwrap().is_empty());
        assert_eq!((generations(&left), files(&left)), (vec![new.clone()], files(&sound)));
    }
}

#[test]
fn a_damaged_segment_is_named_and_everything_else_is_backed_up() {
    let disk = Disk::default();
    let target = Disk::default();
    let restored = Disk::default();
    let store = open(&disk).unwrap();
    back_up(&store, &target, None).unwrap();
    run_all(&store, &STEPS);
    overwrite(&disk, FIRST_FILE);
    for generations in [2, 3] {
        let warnings = back_up(&store, &target, Some(1)).unwrap();
        assert_eq!(
            warnings.iter().map(Error::to_string).collect::<Vec<_>>(),
            [format!("table \"a\": file \"{FIRST_FILE}\" is damaged")]
        );
        assert_eq!(backup_on(&target).generations().unwrap().len(), generations);
    }
    assert_eq!((backup_on(&target).check().unwrap().len(), restore(&target, &restored).len()), (2, 1));
    let store = open(&restored).unwrap();
    assert_eq!(Model::shown(&store).unwrap_err().state(), SqlState::DATA_CORRUPTED);
    Step::Drop("a").run(&store).unwrap();
    assert_eq!(Model::shown(&store).unwrap().tables["b"].values.len(), 600);
}

#[test]
fn damage_on_one_side_only_leaves_the_next_generation_whole() {
    for is_in_backup in [true, false] {
        let disk = Disk::default();
        let target = Disk::default();
        let store = open(&disk).unwrap();
        let model = run_all(&store, &STEPS);
        back_up(&store, &target, None).unwrap();
        match is_in_backup {
            true => overwrite(&target, &files(&target)[0]),
            false => overwrite(&disk, FIRST_FILE),
        }
        assert_eq!(backup_on(&target).check().unwrap().len(), usize::from(is_in_backup));
        assert!(back_up(&store, &target, None).unwrap().is_empty());
        assert_eq!(generations(&target), [model.clone(), model]);
    }
}

#[test]
fn a_copy_of_a_folder_does_not_add_to_its_backup_by_itself() {
    let disk = Disk::default();
    let target = Disk::default();
    let by_flow = |disk: &Disk| {
        let outcome =
            open(disk).unwrap().back_up(&backup_on(&target), BackupOptions::default(), &Cancel::default());
        outcome.map(drop).map_err(|error| error.state())
    };
    assert_eq!(by_flow(&disk), Ok(()));
    let copy = disk.after_kill();
    assert_eq!(by_flow(&disk), Ok(()));
    // Backups to other places do not make it current.
    (0..3).for_each(|_| _ = back_up(&open(&copy).unwrap(), &Disk::default(), None).unwrap());
    assert_eq!(by_flow(&copy), Err(SqlState::DUPLICATE_FILE));
    assert_eq!(by_flow(&disk), Ok(()));
}

#[test]
fn a_damaged_generation_is_corrected_or_else_does_not_count_as_kept() {
    let store = open(&Disk::default()).unwrap();
    let target = Disk::default();
    let model = run_all(&store, &STEPS);
    (0..2).for_each(|_| _ = back_up(&store, &target, None).unwrap());
    let second = target.names().into_iter().next_back().unwrap();
    let mut bytes = target.bytes(&second);
    let place = bytes.windows(6).position(|window| window == b"public").unwrap();
    bytes[place] = b'P';
    let restored = Disk::default();
    let found = restore(&target.with_bytes(&second, bytes), &restored);
    assert_eq!(Vec::from_iter(found.iter().map(Error::state)), [SqlState::WARNING]);
    Model::recover(&restored, &[model]).unwrap();

    overwrite(&target, &second);
    let kept = || {
        assert!(back_up(&store, &target, Some(2)).unwrap().is_empty());
        Vec::from_iter(backup_on(&target).generations().unwrap().iter().map(|generation| generation.number))
    };
    assert_eq!([kept(), kept()], [vec![1, 2, 3], vec![3, 4]]);
}
