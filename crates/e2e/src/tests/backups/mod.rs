//! Backups, beyond what the engine suite has of them.

mod access;
mod archive;
mod example;
mod faults;
mod gaps;
mod keeping;
mod persisted;
mod replicas;
mod server_runs;
mod tablespaces;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::gaps::Churn;
use crate::harness::{Database, Filling, Manifest, MySql, Site, Sql, Test, redis};

pub fn all() -> Vec<Test> {
    macro_rules! test {
        ($module:ident::$function:ident $(, $engine:ident)?) => {
            Test::new(concat!("backups::", stringify!($function) $(, "_", stringify!($engine))?).to_lowercase(), |site| {
                Box::pin($module::$function$(::<$engine>)?(site))
            })
        };
    }
    type Postgresql = Sql;
    type Redis = redis::Redis<redis::Replicas>;
    vec![
        test!(archive::restores_to_a_time_across_failovers, Postgresql).extra(),
        test!(archive::restores_to_a_time_across_failovers, MySql).extra(),
        test!(archive::a_rebuild_starts_from_a_backup, Postgresql).extra(),
        test!(archive::a_rebuild_starts_from_a_backup, MySql).extra(),
        test!(archive::a_long_log_is_replayed_and_pruned).extra(),
        test!(archive::archiving_outlasts_the_store_and_the_operator).alone().extra(),
        test!(archive::a_restore_to_the_end_has_a_live_sources_last_commit, Postgresql).extra(),
        test!(archive::a_restore_to_the_end_has_a_live_sources_last_commit, MySql).extra(),
        test!(archive::a_scheduled_verification_finds_a_damaged_log, Postgresql).extra(),
        test!(archive::a_scheduled_verification_finds_a_damaged_log, MySql).extra(),
        test!(gaps::a_burst_of_writes_leaves_no_gap, Postgresql).extra(),
        test!(gaps::a_burst_of_writes_leaves_no_gap, MySql).extra(),
        test!(gaps::a_copy_made_while_the_store_is_down_leaves_no_gap, Postgresql).extra(),
        test!(gaps::a_copy_made_while_the_store_is_down_leaves_no_gap, MySql).extra(),
        test!(gaps::a_full_mysql_volume_keeps_what_is_not_archived).extra(),
        test!(gaps::a_gap_that_cannot_be_avoided_is_announced).extra(),
        test!(gaps::an_edit_of_the_location_orphans_nothing).extra(),
        test!(gaps::every_time_restores_after_two_changes_of_passphrase).extra(),
        test!(replicas::a_lagging_replica_backs_up_every_earlier_commit, Postgresql).extra(),
        test!(replicas::a_lagging_replica_backs_up_every_earlier_commit, MySql).extra(),
        test!(persisted::what_is_persisted_outlives_a_switchover_and_a_restore, Postgresql).extra(),
        test!(persisted::what_is_persisted_outlives_a_switchover_and_a_restore, MySql).extra(),
        test!(persisted::what_is_persisted_outlives_a_switchover_and_a_restore, Redis).extra(),
        test!(access::a_pod_reads_only_its_own_clusters_backups).extra(),
        test!(access::a_namespace_that_reuses_a_name_needs_a_grant).extra(),
        test!(tablespaces::reach_replicas_backups_and_restores).extra(),
        test!(archive::zalando_clones_at_a_time).extra(),
        test!(server_runs::a_mysql_archive_spans_restarts_and_a_failover).extra(),
        test!(example::the_example_takes_every_request).alone().extra(),
        test!(faults::a_damaged_backup_opens_nothing).extra(),
        test!(faults::a_backup_and_a_restore_outlast_kills).alone().extra(),
        test!(faults::a_store_that_stays_away_fails_the_backup).extra(),
        test!(faults::a_schedule_works_behind_a_slow_mesh).extra(),
        test!(keeping::the_bucket_and_the_passphrase_are_enough).extra(),
        test!(keeping::a_claim_serves_as_a_repository).extra(),
        test!(keeping::a_repository_says_what_is_wrong_with_it).extra(),
        test!(keeping::only_the_last_good_backup_outlives_its_time).extra(),
    ]
}

const ROWS: Filling = Filling(500);

/// `settings` are those of `spec.backup`.
async fn filled(site: &Site, members: u32, settings: Value) -> Result<Database> {
    let db = site.create(&Manifest::postgresql(members).backed_up(site, settings)).await?;
    db.running().await?;
    ROWS.pour_into(&db).await.map(|_| db)
}

async fn begin_restore(site: &Site, backup: &str) -> Result<Database> {
    site.create(&Manifest::postgresql(1).named("copy").restoring::<Sql>(backup, None)).await
}

async fn is_restored(copy: &Database) -> Result<()> {
    copy.running().await?;
    ROWS.verify(copy).await
}

fn archiving() -> Value {
    json!({"pitrEnabled": true})
}
