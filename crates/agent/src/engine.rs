//! Picks the driver.

use std::io;

use ballast_drivers::{
    Environment, Server, addon::AddOn, etcd::Etcd, mysql, pgbouncer::PgBouncer, postgresql::Postgresql,
    redis::Redis, zookeeper::ZooKeeper,
};
use ballast_model::{Engine, Incarnation};

use crate::{
    options::{Options, Software},
    upgrade,
};

pub async fn driver(
    options: &Options,
    incarnation: Incarnation,
    is_foreign: bool,
) -> io::Result<Box<dyn Server>> {
    let environment = Environment {
        volume: options.volume.clone(),
        extra_volumes: options.extra_volumes.0.clone(),
        incarnation,
        is_foreign,
    };
    let Software { version, extensions } = &options.software;
    let (address, peer_domain) = (options.pod_ip, options.peer_domain.clone());
    Ok(match options.engine {
        Engine::Postgresql => Box::new(
            Postgresql::new(environment, version.as_ref(), extensions, options.upgrade.as_ref()).await?,
        ),
        Engine::Mysql => {
            let options = options.clone();
            let fetch: mysql::FetchClone =
                Box::new(move |primary| Box::pin(upgrade::fetch_clone(primary, options.clone())));
            Box::new(mysql::Mysql::new(environment, mysql::Network { address, peer_domain }, fetch)?)
        }
        Engine::Redis | Engine::RedisSentinel | Engine::RedisCluster => {
            Box::new(Redis::new(options.engine, environment)?)
        }
        Engine::Etcd => Box::new(Etcd::new(environment, peer_domain)?),
        Engine::ZooKeeper => Box::new(ZooKeeper::new(environment, peer_domain)?),
        Engine::PgBouncer => Box::new(PgBouncer::new(environment)?),
        Engine::Declared => {
            Box::new(AddOn::new(environment, options.command.clone(), address, options.member.clone())?)
        }
    })
}
