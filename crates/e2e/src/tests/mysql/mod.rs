//! What is particular to MySQL. The engine suite has the rest, on 8.4; most of these run on 8.0.

mod applications;
mod dumps;
mod faults;
mod upgrades;
mod upkeep;

use anyhow::{Result, ensure};

use super::suite;
use crate::harness::{Database, Manifest, MySql, Process, Site, Test, Writer};

type Db = Database<MySql>;

pub fn all() -> Vec<Test> {
    tests_of!("mysql");
    vec![
        test!(upkeep::bootstrap_within_half_a_gibibyte).in_namespace("default"),
        test!(upkeep::a_volume_may_come_with_lost_and_found).extra(),
        test!(upkeep::runs_as_any_user).extra(),
        test!(upkeep::a_switchover_restarts_no_server).extra(),
        test!(upkeep::both_passwords_work_during_a_change).extra(),
        test!(upkeep::each_kind_of_bad_value_is_refused).extra(),
        test!(upkeep::a_filling_disk_trims_the_log_and_then_refuses_writes).extra(),
        test!(applications::enabled_events_run_on_every_primary).extra(),
        test!(applications::an_owner_can_do_what_schemas_usually_need).extra(),
        test!(upgrades::from_8_0_to_9_with_members_lost_in_the_middle).weighing(3).extra(),
        test!(faults::what_is_done_by_hand_is_put_right).extra(),
        test!(dumps::a_slow_load_reaches_the_replica_and_the_archive).extra(),
        test!(dumps::a_load_outlives_the_primarys_pod).extra(),
        test!(dumps::a_load_outlives_the_primarys_pod_where_commits_must_wait).extra(),
        test!(dumps::so_does_a_load_that_sets_no_gtids).extra(),
        test!(dumps::a_clusters_own_dump_is_loaded_after_a_reset).extra(),
        test!(faults::a_foreign_replicas_acknowledgement_is_not_enough).extra(),
        test!(faults::a_held_up_applier_cannot_fill_its_volume).extra(),
        test!(faults::a_returning_primary_shows_nobody_what_it_alone_had).extra(),
        test!(faults::replicas_that_missed_too_much_are_cloned_however_slowly).extra(),
        test!(faults::a_waiting_commit_cannot_lock_its_replica_out).extra(),
        test!(faults::what_is_only_in_a_relay_log_survives_a_crash).extra(),
        test!(faults::all_die_and_one_stays_away).alone().extra(),
    ]
}

fn manifest(replicas: u32) -> Manifest {
    Manifest::of::<MySql>(replicas).component("serviceVersion", "8.0.33")
}

async fn started(site: &Site, manifest: Manifest, synchronous_replicas: usize) -> Result<(Db, Writer)> {
    let (db, writer) = suite::started::<MySql>(site, manifest).await?;
    db.has_synchronous_replicas(synchronous_replicas).await?;
    Ok((db, writer))
}

/// Keeps the other members' servers from this one's. Clients and agents still reach it.
struct Blockade(Process);

impl Blockade {
    const RULE: &str = "INPUT -i eth0 -p tcp --dport 3307 -j DROP";

    async fn of(db: &Db, member: &str) -> Result<Self> {
        let sandbox = Process::sandbox(&db.pod(member).await?)?;
        sandbox.in_its_network(&format!("iptables -A {}", Self::RULE))?;
        Ok(Self(sandbox))
    }

    fn lift(self) -> Result<()> {
        self.0.in_its_network(&format!("iptables -D {}", Self::RULE))
    }
}

async fn no_container_restarted(db: &Db) -> Result<()> {
    let pods = db.pods().await?;
    let mut containers =
        pods.iter().flat_map(|pod| &pod.status).flat_map(|it| it.container_statuses.iter().flatten());
    ensure!(containers.all(|container| container.restart_count == 0), "a container restarted");
    Ok(())
}
