//! Engines that are declared in ComponentDefinitions.

mod broken;
mod engines;
mod topology;

use crate::harness::Test;

pub fn all() -> Vec<Test> {
    tests_of!("addons");
    vec![
        test!(broken::each_broken_action_is_named_and_recovers),
        test!(broken::a_deletion_outlasts_its_action).extra(),
        test!(broken::an_unusable_definition_says_why_and_stops_nothing).extra(),
        test!(engines::built_in_engines_are_listed_and_keep_their_names),
        test!(engines::mongodb_follows_its_accounts).extra(),
        test!(engines::a_password_that_nothing_sets_is_named_and_stops_nothing).extra(),
        test!(engines::valkey_shards_come_and_go_with_their_keys).extra(),
        test!(engines::valkey_nodes_keep_their_ids_when_nodes_conf_is_emptied).extra(),
        test!(engines::a_second_valkey_primary_is_named_with_a_remedy_that_works).extra(),
        test!(topology::components_go_in_order_and_know_each_other).extra(),
    ]
}
