//! What a platform team asks of Ballast: monitoring, upgrades, isolation, and running where things are unusual.

mod any_user;
mod ipv6;
mod isolation;
mod monitoring;
mod policies;
mod upgrades;

use crate::harness::{
    Engine, Etcd, MySql, Sql, Test, ZooKeeper,
    redis::{Cluster, Redis, Sentinel},
};

pub fn all() -> Vec<Test> {
    tests_of!("platform");
    vec![
        test!(any_user::picks_the_user).alone().extra(),
        test!(monitoring::prometheus_answers_every_query).extra(),
        test!(monitoring::the_fleets_blockers_are_listed_oldest_first).extra(),
        test!(upgrades::a_second_apply_changes_nothing),
        test!(upgrades::databases_outlast_an_upgrade_and_an_uninstall).alone().extra(),
        test!(isolation::a_certificate_opens_only_its_own_cluster),
        test!(isolation::only_the_named_namespaces_are_served).alone().extra(),
        test!(policies::the_shipped_policies_suffice_under_default_deny).alone().extra(),
    ]
}

pub fn on_ipv6() -> Vec<Test> {
    fn test<E: Engine>() -> Test {
        Test::new(format!("ipv6::{}", E::TITLE), |site| Box::pin(ipv6::replicates_and_fails_over::<E>(site)))
    }
    let with_tls =
        Test::new("ipv6::certificates".into(), |site| Box::pin(ipv6::certificates_and_backups_follow(site)));
    vec![
        test::<MySql>(),
        test::<ZooKeeper>(),
        test::<Sql>(),
        test::<Redis<Sentinel>>(),
        test::<Redis<Cluster>>(),
        test::<Etcd>(),
        with_tls,
    ]
}
