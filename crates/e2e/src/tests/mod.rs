//! Every end-to-end test. Each gets a namespace, and checks data as well as status.

mod bad_input;
mod blockers;
mod deletion;
mod durability;
mod failover;
mod founding;
mod hangs;
mod platform;
mod postgresql;
mod scaling;
mod stale_cache;
mod switchover;

use crate::{chaos, harness::Test};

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
        test!(scaling::a_larger_template_grows_the_volume),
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
        test!(switchover::on_request_loses_nothing, "Preferred").extra(),
        test!(switchover::on_request_loses_nothing, "Async"),
        test!(switchover::a_pause_leaves_the_servers_to_a_person),
        test!(durability::a_lagging_replica_leaves_the_read_service),
        test!(durability::alter_system_cannot_switch_the_witnesses_off),
        test!(durability::a_lost_record_is_rebuilt),
        test!(durability::ending_the_agents_session_is_no_failure).extra(),
        test!(hangs::a_replica_returns_to_a_primary_with_no_free_connection).extra(),
        test!(hangs::a_stuck_logical_consumer_holds_up_no_switchover).extra(),
        test!(hangs::a_winner_that_cannot_reach_hot_standby_is_promoted).extra(),
        test!(hangs::a_smart_shutdown_ends).extra(),
        test!(hangs::a_primary_put_back_in_time_erases_nobody).extra(),
        test!(hangs::a_primary_whose_volume_hangs_is_replaced).alone().extra(),
        test!(hangs::a_former_primary_with_a_logical_slot_is_rewound).alone().extra(),
        test!(switchover::a_drain_finishes_unaided).alone(),
        test!(failover::node_power_cut, "14").alone().extra(),
        test!(failover::node_power_cut, "18").alone(),
        test!(failover::a_cut_off_primary_acknowledges_nothing_and_is_rewound, "14").alone(),
        test!(failover::a_cut_off_primary_acknowledges_nothing_and_is_rewound, "18").alone().extra(),
        test!(failover::a_server_crash, "Required").alone().extra(),
        test!(failover::a_server_crash, "Async").alone().extra(),
        test!(failover::the_watchdog_ends_a_primary_whose_agent_is_frozen).alone().extra(),
        test!(failover::a_diverged_replica_is_rewound).alone().extra(),
        test!(failover::every_node_loses_power_at_once).alone().extra(),
        test!(failover::a_primary_restarts_and_serves_with_no_api_server).alone().extra(),
        test!(failover::an_async_primary_stops_without_a_lease).alone().extra(),
        test!(durability::required_waits_for_a_replica).alone().extra(),
        test!(durability::a_lone_primary_is_replaced_only_by_force).alone().extra(),
        test!(durability::five_members_wait_for_two).alone().extra(),
        test!(durability::an_absent_replica_cannot_fill_the_disk).alone().extra(),
        test!(chaos::one_of_each).alone(),
        test!(stale_cache::cannot_delete_a_namesake).alone(),
        test!(platform::picks_the_user).alone(),
    ]
}
