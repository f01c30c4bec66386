//! Whatever the damage, a salvage gives a sound folder, which has everything unless a loss is reported.

use std::sync::Arc;

use rayon::prelude::*;
use seine_tables::catalog::oids;
use seine_tables::{SalvageReport, Store};

use crate::damage::{FIRST_FILE, STEPS, flipped};
use crate::disk::Disk;
use crate::model::{CATALOG, Model, open};
use crate::workload::{Step, run_all};

/// Also checks that the new folder is sound and takes writes, and that the old one was only read.
fn salvage(disk: &Disk) -> (Model, SalvageReport) {
    let target = Disk::default();
    let report = Store::salvage(Arc::new(disk.clone()), Arc::new(target.clone())).unwrap();
    let reads = ["open", "measure", "read", "list"];
    assert!(disk.operations().iter().all(|done| reads.iter().any(|verb| done.starts_with(verb))));
    let damage = Store::check_on(Arc::new(target.clone())).unwrap();
    assert!(damage.is_empty(), "{damage:?} after {report:?}");
    let store = open(&target).unwrap();
    let shown = Model::shown(&store).unwrap();
    if store.snapshot().schema(oids::FIRST_PUBLIC).is_some() {
        Step::Create("late", 0..600).run(&store).unwrap();
    }
    (shown, report)
}

/// A folder as a crash leaves it, what it shows, and how many bytes of its catalog are used.
fn crashed() -> (Disk, Model, usize) {
    let disk = Disk::default();
    let model = run_all(&open(&disk).unwrap(), &STEPS);
    let used = disk.bytes(CATALOG).iter().rposition(|&byte| byte != 0).unwrap() + 1;
    (disk.after_kill(), model, used)
}

#[test]
fn one_flipped_bit_in_the_catalog_costs_nothing() {
    let (disk, model, used) = crashed();
    (0..used).into_par_iter().step_by(3).for_each(|place| {
        let (shown, report) = salvage(&flipped(&disk, place));
        assert!(report.lost.is_empty() && shown == model, "byte {place}: {report:?}");
    });
}

#[test]
fn wider_damage_to_the_catalog_is_reported_and_spares_the_rest() {
    let (disk, model, used) = crashed();
    let spoiled = |place: usize| {
        let mut bytes = disk.bytes(CATALOG);
        bytes[place..place + 24].fill(0xEE);
        disk.with_bytes(CATALOG, bytes)
    };
    let cut_short = |size: usize| disk.with_bytes(CATALOG, disk.bytes(CATALOG)[..size].to_vec());
    (0..used).into_par_iter().step_by(11).for_each(|place| {
        let (shown, report) = salvage(&spoiled(place));
        assert!(shown == model || !report.lost.is_empty(), "byte {place}: {report:?}");
        assert!(shown.tables.iter().any(|(name, table)| model.tables.get(name) == Some(table)), "{report:?}");
        let (shown, report) = salvage(&cut_short(place));
        assert!(shown == model || !report.lost.is_empty(), "{place} bytes: {report:?}");
    });
}

#[test]
fn a_damaged_segment_loses_only_the_rows_in_its_damaged_pages() {
    const ROWS: i64 = 20_000;
    const PAGE_ROWS: usize = 4096;
    let disk = Disk::default();
    let model = run_all(&open(&disk).unwrap(), &[Step::Create("a", 0..ROWS), Step::Delete("a", 1000)]);
    let all = &model.tables["a"].values;
    let size = disk.bytes(FIRST_FILE).len();
    let losses = (0..size).into_par_iter().step_by(size / 40).map(|place| {
        let mut bytes = disk.bytes(FIRST_FILE);
        bytes[place] ^= 1;
        let (shown, report) = salvage(&disk.with_bytes(FIRST_FILE, bytes));
        let kept = &shown.tables["a"].values;
        assert!(kept.is_sorted() && kept.iter().all(|value| all.binary_search(value).is_ok()));
        let lost = all.len() - kept.len();
        match lost {
            0 => assert!(report.lost.is_empty() && report.repaired.len() == 1, "{report:?}"),
            _ => assert!(report.lost[0].contains(&format!("; {lost} of its")), "{report:?}"),
        }
        lost
    });
    let losses: Vec<_> = losses.collect();
    assert!(losses.contains(&0) && losses.iter().any(|lost| (1..=PAGE_ROWS).contains(lost)), "{losses:?}");
}
