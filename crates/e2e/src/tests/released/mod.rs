//! What the last release made must go on working under this tree.

mod backups;
mod upgrade;

use crate::harness::Test;

pub fn all() -> Vec<Test> {
    tests_of!("released");
    vec![
        test!(upgrade::every_engine_outlasts_the_upgrade).alone().weighing(40).extra(),
        // Backups come back only into a namespace of the name that they were taken in.
        test!(backups::its_backups_and_archives_restore).in_namespace("released").weighing(6).extra(),
    ]
}
