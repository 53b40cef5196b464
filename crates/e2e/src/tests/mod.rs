//! Every end-to-end test. Each gets a namespace, and checks data as well as status.

mod bad_input;
mod blockers;
mod deletion;
mod failover;
mod founding;
mod platform;
mod postgresql;
mod scaling;
mod stale_cache;

use crate::harness::Test;

macro_rules! test {
    ($module:ident::$function:ident $(, $argument:literal)?) => {
        Test::new(concat!(stringify!($module), "::", stringify!($function) $(, "_", $argument)?), |site| {
            Box::pin($module::$function(site $(, $argument)?))
        })
    };
}

pub fn all() -> Vec<Test> {
    vec![
        test!(founding::replicated_on_a_tenth_of_a_core).in_namespace("default"),
        test!(founding::standalone).in_namespace("default"),
        test!(founding::replicated_with_patronis_label),
        test!(postgresql::serves_applications, "14"),
        test!(postgresql::serves_applications, "15").extra(),
        test!(postgresql::serves_applications, "16").extra(),
        test!(postgresql::serves_applications, "17").extra(),
        test!(postgresql::serves_applications, "18"),
        test!(postgresql::follows_its_scheduling_policy),
        test!(postgresql::an_edit_rolls_the_pods_and_a_bad_one_halts),
        test!(scaling::out_and_in_past_the_primary),
        test!(scaling::kept_claims_are_used_again),
        test!(deletion::do_not_terminate_survives_a_foreground_cascade),
        test!(deletion::removes_everything, "Delete"),
        test!(deletion::removes_everything, "WipeOut"),
        test!(deletion::retained_claims_open_in_a_new_cluster),
        test!(blockers::unschedulable),
        test!(blockers::unbound_claim),
        test!(blockers::unpullable_image),
        test!(blockers::crashing_container),
        test!(blockers::engine_error),
        test!(blockers::somebody_elses_claim),
        test!(blockers::exhausted_quota),
        test!(bad_input::is_refused_by_name_and_harms_no_other),
        test!(failover::node_power_cut, "14").alone(),
        test!(failover::node_power_cut, "18").alone(),
        test!(stale_cache::cannot_delete_a_namesake).alone(),
        test!(platform::picks_the_user).alone(),
    ]
}
