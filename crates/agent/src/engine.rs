//! Picks the driver.

use ballast_drivers::{
    Driver, Environment, addon::AddOn, etcd::Etcd, mysql, pgbouncer::PgBouncer, postgresql::Postgresql,
    redis::Redis, zookeeper::ZooKeeper,
};
use ballast_model::{Engine, Incarnation};

use crate::options::Options;

/// Work that can be done with any driver.
pub trait Task {
    type Output;

    async fn run(self, driver: impl Driver) -> anyhow::Result<Self::Output>;
}

pub async fn run<T: Task>(options: &Options, incarnation: Incarnation, task: T) -> anyhow::Result<T::Output> {
    let environment = Environment {
        volume: options.volume.clone(),
        extra_volumes: options.extra_volumes.0.clone(),
        incarnation,
    };
    let peer_domain = options.peer_domain.clone();
    match options.engine {
        Engine::Postgresql => task.run(Postgresql::new(environment)?).await,
        Engine::Mysql => {
            task.run(mysql::Mysql::new(environment, mysql::Network { address: options.pod_ip, peer_domain })?)
                .await
        }
        Engine::Etcd => task.run(Etcd::new(environment, peer_domain)?).await,
        Engine::Declared => {
            task.run(AddOn::new(
                environment,
                options.command.clone(),
                options.pod_ip,
                options.member.clone(),
            )?)
            .await
        }
        Engine::PgBouncer => task.run(PgBouncer::new(environment)?).await,
        Engine::ZooKeeper => task.run(ZooKeeper::new(environment, peer_domain)?).await,
        Engine::Redis | Engine::RedisSentinel | Engine::RedisCluster => {
            task.run(Redis::new(options.engine, environment)?).await
        }
    }
}
