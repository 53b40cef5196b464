//! What is particular to Redis. Most of it runs only with `--all`.

mod announced;
mod bootstrap;
mod busy;
mod memory;
mod safety;
mod sentinel;
mod shards;
mod stops;
mod users;

use anyhow::Result;

use crate::{
    chaos,
    harness::{
        Database, Filling, Manifest, Site, Test,
        redis::{Cluster, Redis, Replicas, Sentinel, Topology, Valkey},
    },
};

type RedisCluster = Redis<Cluster>;

macro_rules! test {
    ($module:ident::$function:ident $(<$topology:ident>)? $(, $argument:literal)?) => {{
        let name = concat!(
            "redis::", stringify!($module), "::", stringify!($function)
            $(, "_with_", stringify!($topology))? $(, "_", $argument)?
        );
        Test::new(name.to_lowercase(), |site| Box::pin($module::$function$(::<$topology>)?(site $(, $argument)?)))
    }};
}

pub fn all() -> Vec<Test> {
    let by_default = vec![
        test!(bootstrap::three_shards_of_two).in_namespace("default"),
        test!(shards::come_and_go_with_their_keys),
    ];
    let extra = [
        test!(bootstrap::the_seed_does_not_fix_the_password),
        test!(bootstrap::pods_arrive_far_apart),
        test!(bootstrap::operators_die_on_the_way).alone(),
        test!(shards::find_each_other_at_new_addresses),
        test!(shards::keep_their_ids_when_nodes_conf_is_emptied),
        test!(shards::serve_every_slot_before_a_start_is_called_done),
        test!(shards::a_primary_that_starts_last_is_not_voted_out<RedisCluster>),
        test!(shards::a_primary_that_starts_last_is_not_voted_out<Valkey>),
        test!(shards::hide_no_moved_key_when_a_giver_crashes),
        test!(chaos::resharding_while_operators_die).alone(),
        test!(sentinel::finds_everyone_at_new_addresses),
        test!(sentinel::forgets_those_that_were_scaled_in),
        test!(sentinel::is_followed_in_a_failover_of_its_own),
        test!(sentinel::leads_its_clients_through_a_node_loss).alone(),
        test!(safety::a_passing_role_misleads_no_service<Replicas>),
        test!(safety::a_passing_role_misleads_no_service<Sentinel>),
        test!(safety::both_passwords_work_through_restarts<Replicas>).alone(),
        test!(safety::both_passwords_work_through_restarts<Sentinel>).alone(),
        test!(safety::both_passwords_work_through_restarts<Cluster>).alone(),
        test!(safety::a_crash_without_aof_empties_no_replica<Replicas>),
        test!(safety::a_crash_without_aof_empties_no_replica<Sentinel>),
        test!(safety::a_crash_without_aof_empties_no_replica<Cluster>),
        test!(safety::a_primarys_lost_volume_empties_no_replica<Replicas>),
        test!(safety::a_primarys_lost_volume_empties_no_replica<Sentinel>),
        test!(safety::a_primarys_lost_volume_empties_no_replica<Cluster>),
        test!(safety::a_lone_server_keeps_what_it_synced).alone(),
        test!(safety::a_start_waits_for_the_primary),
        test!(stops::a_snapshot_of_over_a_minute_is_finished),
        test!(stops::the_replica_that_has_the_most_succeeds_a_lost_primary<Replicas>),
        test!(stops::the_replica_that_has_the_most_succeeds_a_lost_primary<Sentinel>),
        test!(busy::a_long_script_loses_nothing<Replicas>),
        test!(busy::a_long_script_loses_nothing<Sentinel>),
        test!(busy::a_long_script_loses_nothing<Cluster>),
        test!(busy::a_primary_that_hangs_is_replaced<Replicas>),
        test!(busy::a_primary_that_hangs_is_replaced<Sentinel>),
        test!(busy::a_primary_that_hangs_is_replaced<Cluster>),
        test!(announced::by_sentinels, "NodePort"),
        test!(announced::by_sentinels, "LoadBalancer"),
        test!(announced::in_redirects, "NodePort"),
        test!(announced::in_redirects, "LoadBalancer"),
        test!(announced::once_running_and_while_the_primary_is_scaled_away),
        test!(users::outlive_their_primary<Replicas>),
        test!(users::outlive_their_primary<Sentinel>),
        test!(users::reach_every_shard_and_outlive_any_one),
        test!(users::reach_every_sentinel),
        test!(memory::follows_the_limit),
    ];
    by_default.into_iter().chain(extra.map(Test::extra)).collect()
}

/// A primary and one replica, in each shard if it has shards.
fn pair<T: Topology>() -> Manifest {
    Manifest::lean::<Redis<T>>(2)
}

async fn filled<T: Topology>(site: &Site, manifest: &Manifest) -> Result<(Database<Redis<T>>, Filling)> {
    let db = site.create_of(manifest).await?;
    T::is_whole(&db).await?;
    let filling = Filling(2000).pour_into(&db).await?;
    Ok((db, filling))
}
