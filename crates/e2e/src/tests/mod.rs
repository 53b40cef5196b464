//! Every end-to-end test. Each gets a namespace, and checks data as well as status.

/// Defines a `test!` whose tests are named after an area.
macro_rules! tests_of {
    ($area:literal) => {
        macro_rules! test {
            ($function:ident) => {
                Test::new(concat!($area, "::", stringify!($function)).into(), |site| {
                    Box::pin($function(site))
                })
            };
            ($module:ident::$function:ident) => {
                Test::new(concat!($area, "::", stringify!($function)).into(), |site| {
                    Box::pin($module::$function(site))
                })
            };
        }
    };
}

mod accounts;
mod addons;
mod backups;
mod bad_input;
mod blockers;
mod bootstrap;
mod command_line;
mod deletion;
mod durability;
mod ensemble;
mod etcd;
mod extensions;
mod failover;
mod fields;
mod hangs;
mod imports;
mod mysql;
mod parameters;
mod platform;
mod postgresql;
mod real_world;
mod redis;
mod released;
mod requests;
mod scaling;
mod slots;
mod stale_cache;
mod suite;
mod switchover;
mod tls;
mod upgrades;
mod users;
mod variety;
mod versions;
mod volumes;
mod zalando;
mod zookeeper;

use self::blockers::{containers, network, storage};
pub use self::platform::on_ipv6;
use crate::{chaos, harness::Test};

macro_rules! test {
    ($module:ident::$function:ident $(, $argument:literal)?) => {
        Test::new(concat!(stringify!($module), "::", stringify!($function) $(, "_", $argument)?).into(), |site| {
            Box::pin($module::$function(site $(, $argument)?))
        })
    };
}

pub fn all() -> Vec<Test> {
    let particular = vec![
        test!(bootstrap::replicated_on_a_tenth_of_a_core).in_namespace("default"),
        test!(bootstrap::standalone).in_namespace("default").extra(),
        test!(bootstrap::replicated_with_patronis_label).extra(),
        test!(postgresql::serves_applications, "14").extra(),
        test!(postgresql::serves_applications, "15").extra(),
        test!(postgresql::serves_applications, "16").extra(),
        test!(postgresql::serves_applications, "17").extra(),
        test!(postgresql::serves_applications, "18"),
        test!(postgresql::follows_its_scheduling_policy).extra(),
        test!(postgresql::an_edit_rolls_the_pods_and_a_bad_one_halts).extra(),
        test!(parameters::capacities_rise_and_fall, "14").extra(),
        test!(parameters::capacities_rise_and_fall, "15").extra(),
        test!(parameters::capacities_rise_and_fall, "16").extra(),
        test!(parameters::capacities_rise_and_fall, "17").extra(),
        test!(parameters::capacities_rise_and_fall, "18").extra(),
        test!(parameters::a_lone_server_survives_each_kind_of_bad_value).extra(),
        test!(parameters::a_bad_one_does_not_keep_a_new_cluster_from_starting).extra(),
        test!(parameters::one_that_exhausts_memory_is_refused_and_spares_the_primary).extra(),
        test!(requests::wait_in_turn_and_say_why),
        test!(requests::end_by_timeout_revert_or_deletion).extra(),
        test!(requests::a_failed_one_holds_no_upgrade_up).extra(),
        test!(requests::heed_only_faults_that_concern_them).extra(),
        test!(requests::a_rebuild_goes_to_its_node_or_can_be_cancelled).extra(),
        test!(requests::a_backlog_is_left_alone).extra(),
        test!(requests::apply_once_while_operators_crash).alone().extra(),
        test!(fields::services_labels_and_annotations).extra(),
        test!(fields::instance_templates).extra(),
        test!(fields::system_accounts).extra(),
        test!(fields::update_strategy).extra(),
        test!(fields::image_variable_and_version_in_one_edit).extra(),
        test!(fields::old_spellings).extra(),
        test!(command_line::runs_a_cluster_from_creation_to_deletion).extra(),
        test!(command_line::says_when_the_operator_is_down).alone().extra(),
        test!(scaling::out_and_in_past_the_primary).extra(),
        test!(scaling::kept_claims_are_used_again).extra(),
        test!(deletion::do_not_terminate_survives_a_foreground_cascade),
        test!(deletion::removes_everything, "Delete").extra(),
        test!(deletion::removes_everything, "WipeOut").extra(),
        test!(deletion::retained_claims_open_in_a_new_cluster),
        test!(blockers::unschedulable),
        test!(blockers::exhausted_quota).extra(),
        test!(blockers::refused_by_admission).extra(),
        test!(blockers::missing_secrets).extra(),
        test!(blockers::missing_synchronous_replica).alone().extra(),
        test!(storage::missing_class),
        test!(storage::unbound_claim).extra(),
        test!(storage::somebody_elses_claim),
        test!(storage::failed_mount).extra(),
        test!(storage::volumes_that_grow_only_offline_take_turns).extra(),
        test!(storage::a_filling_disk_warns_and_then_refuses_writes).extra(),
        test!(storage::a_full_disk_causes_no_failover_loop).extra(),
        test!(containers::unpullable_image).extra(),
        test!(containers::an_unpullable_cluster_can_be_deleted).extra(),
        test!(containers::crashing_container),
        test!(containers::engine_error).extra(),
        test!(containers::crashing_init_container).extra(),
        test!(containers::crashing_sidecar).extra(),
        test!(containers::sidecar_out_of_memory).extra(),
        test!(containers::server_out_of_memory).extra(),
        test!(network::pod_network_down).alone().extra(),
        test!(network::dns_failure).extra(),
        test!(network::unreachable_agent).extra(),
        test!(network::broken_replication).extra(),
        test!(network::slow_copy).extra(),
        test!(bad_input::is_refused_by_name_and_harms_no_other),
        test!(bad_input::an_unsupported_topology_is_named_with_the_nearest).extra(),
        test!(switchover::on_request_loses_nothing, "Preferred").extra(),
        test!(switchover::on_request_loses_nothing, "Async").extra(),
        test!(switchover::a_pause_leaves_the_servers_to_a_person),
        test!(durability::a_lagging_replica_leaves_the_read_service).extra(),
        test!(durability::alter_system_cannot_switch_synchronous_replication_off),
        test!(durability::a_lost_record_is_rebuilt),
        test!(durability::ending_the_agents_session_is_no_failure).extra(),
        test!(hangs::a_replica_returns_to_a_primary_with_no_free_connection).extra(),
        test!(hangs::a_stuck_logical_consumer_holds_up_no_switchover).extra(),
        test!(hangs::a_winner_that_cannot_reach_hot_standby_is_promoted, "13").extra(),
        test!(hangs::a_winner_that_cannot_reach_hot_standby_is_promoted, "18").extra(),
        test!(hangs::a_smart_shutdown_ends).extra(),
        test!(hangs::a_primary_put_back_in_time_erases_nobody).extra(),
        test!(hangs::a_primary_whose_volume_hangs_is_replaced).alone().extra(),
        test!(hangs::a_former_primary_with_a_logical_slot_is_rewound).alone().extra(),
        test!(switchover::a_drain_finishes_unaided).alone().extra(),
        test!(failover::a_cut_off_primary_acknowledges_nothing_and_is_rewound, "14").alone(),
        test!(failover::a_cut_off_primary_acknowledges_nothing_and_is_rewound, "18").alone().extra(),
        test!(failover::a_server_crash, "Required").extra(),
        test!(failover::a_server_crash, "Async").extra(),
        test!(failover::the_watchdog_ends_a_primary_whose_agent_is_frozen).extra(),
        test!(failover::a_diverged_replica_is_rewound).extra(),
        test!(failover::every_node_loses_power_at_once).alone().extra(),
        test!(failover::a_primary_restarts_and_serves_with_no_api_server).alone().extra(),
        test!(failover::an_async_primary_stops_without_a_lease).alone().extra(),
        test!(durability::required_waits_for_a_replica).alone().extra(),
        test!(durability::a_lone_primary_is_replaced_only_by_force).alone().extra(),
        test!(durability::five_members_wait_for_two).extra(),
        test!(durability::an_absent_replica_cannot_fill_the_disk).extra(),
        test!(chaos::one_of_each).alone().extra(),
        test!(stale_cache::cannot_delete_a_namesake).alone().extra(),
    ];
    let suites = [
        suite::all(),
        mysql::all(),
        redis::all(),
        etcd::all(),
        zookeeper::all(),
        addons::all(),
        zalando::all(),
        real_world::all(),
        extensions::all(),
        versions::all(),
        upgrades::all(),
        imports::all(),
        volumes::all(),
        tls::all(),
        users::all(),
        accounts::all(),
        slots::all(),
        backups::all(),
        platform::all(),
        released::all(),
        blockers::remedies(),
    ];
    suites.into_iter().flatten().chain(particular).collect()
}
