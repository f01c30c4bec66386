//! Merges, with other commits in the middle of them.

use crate::disk::Disk;
use crate::model::{Model, open};
use crate::workload::{Step, run_all};

pub(crate) const STEPS: [Step; 6] = [
    Step::Create("a", 0..900),
    Step::Append("a", 905..906),
    Step::Flow("a", 1000..2000),
    Step::Delete("a", 3),
    Step::Create("b", 0..600),
    Step::Index("b"),
];

#[test]
fn a_merge_keeps_whatever_is_committed_while_it_runs() {
    let rivals = [
        Step::Delete("a", 5),
        Step::Delete("a", 1),
        Step::Update("a", 2, 5000),
        Step::Append("a", 5000..5600),
        Step::Truncate("a"),
        Step::Index("a"),
        Step::Merge("a"),
        Step::Drop("a"),
    ];
    for rival in rivals {
        let disk = Disk::default();
        let store = open(&disk).unwrap();
        let expected = rival.expected(&run_all(&store, &STEPS));
        let writer = store.clone();
        let meanwhile = rival.clone();
        disk.before_create(move || meanwhile.run(&writer).unwrap());
        Step::Merge("a").run(&store).unwrap();
        assert!(Model::shown(&store).unwrap() == expected, "{rival:?}");
        let files = disk.names();
        Model::recover(&disk, &[expected]).unwrap();
        assert_eq!(disk.names(), files, "{rival:?} left a file for recovery to remove");
    }
}
