//! How long slots take to move when three shards become five. Starting the new servers is not counted.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ballast_lab::Node;
use ballast_model::Slots;
use futures::future::try_join_all;
use tokio::{time::sleep, try_join};

use super::plain::{self, Plain};
use crate::harness::{
    Engine, Filling, Manifest, Site, eventually,
    redis::{Cluster, PORT, Redis, Server},
};

pub const KEYS: Filling = Filling(100_000);
const POLL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(900);
/// Those that bear on a move. The plain servers get the values that Ballast's have.
const SETTINGS: [&str; 8] = [
    "appendonly",
    "appendfsync",
    "no-appendfsync-on-rewrite",
    "save",
    "maxmemory",
    "io-threads",
    "cluster-node-timeout",
    "cluster-allow-replica-migration",
];

/// Also returns its servers' settings, as lines of a configuration file.
pub async fn by_ballast(site: &Site) -> Result<(Duration, String)> {
    let manifest =
        Manifest::of::<Redis<Cluster>>(1).component("serviceVersion", plain::VERSION).component("tls", false);
    let db = site.create_of::<Redis<Cluster>>(&manifest).await?;
    db.is_formed(3).await?;
    KEYS.pour(&db.connect().await?).await?;
    let mut givers = Vec::new();
    for shard in db.groups().await? {
        givers.push(shard.connect().await?);
    }
    let mut config = String::new();
    for name in SETTINGS {
        config += &format!("{name} {:?}\n", givers[0].setting(name).await?);
    }

    let givers: Vec<&Server> = givers.iter().map(|it| &**it).collect();
    let (time, ()) = try_join!(time_moves(&givers), db.reshard(5))?;
    db.is_formed(5).await?;
    KEYS.is_in(&db.connect().await?).await?;
    db.delete().await.map(|()| (time, config))
}

pub async fn by_redis_cli(site: &Site, config: &str) -> Result<Duration> {
    let (plain, config) = (Plain::new(site), format!("cluster-enabled yes\n{config}"));
    let start = async |(index, node)| plain.start(&format!("shard-{index}"), node, PORT, "", &config).await;
    let servers = try_join_all((0..5).zip(Node::ALL.into_iter().cycle()).map(start)).await?;
    let ((givers, takers), first) = (servers.split_at(3), &servers[0].address);
    let all_know = async |servers: &[Server]| {
        eventually("the servers to agree", async || {
            for server in servers {
                let (facts, known) = (server.facts(&["CLUSTER", "INFO"]).await?, server.nodes().await?.len());
                ensure!(facts.get("cluster_state")? == "ok" && known == servers.len(), "{facts:?}");
            }
            plain.manage(&format!("check {first}")).await
        })
        .await
    };
    let addresses: Vec<String> = givers.iter().map(|it| it.address.to_string()).collect();
    plain.manage(&format!("create {}", addresses.join(" "))).await?;
    all_know(givers).await?;
    let login = Redis::<Cluster>::login(&first.host, &plain.password);
    KEYS.pour(&Redis::<Cluster>::open(&login).await?).await?;
    for (count, taker) in (4..).zip(takers) {
        plain.manage(&format!("add-node {} {first}", taker.address)).await?;
        all_know(&servers[..count]).await?;
    }

    let (givers, rebalance) =
        (Vec::from_iter(givers), format!("rebalance {first} --cluster-use-empty-masters"));
    let (time, ()) = try_join!(time_moves(&givers), plain.manage(&rebalance))?;
    all_know(&servers).await?;
    KEYS.is_in(&Redis::<Cluster>::open(&login).await?).await?;
    plain.remove().await.map(|()| time)
}

/// From the first sign of a move on any of the three old primaries, until each is down to a fifth of the slots.
async fn time_moves(givers: &[&Server]) -> Result<Duration> {
    let (asked, mut begun) = (Instant::now(), None);
    loop {
        let nodes = try_join_all(givers.iter().map(|giver| giver.myself())).await?;
        let owned: Vec<usize> = nodes.iter().map(|node| node.slots.len()).collect();
        let is_moving = nodes.iter().any(|node| node.is_moving);
        if is_moving || owned.iter().sum::<usize>() < Slots::COUNT {
            let time = begun.get_or_insert_with(Instant::now).elapsed();
            if !is_moving && owned.iter().all(|count| *count <= Slots::COUNT.div_ceil(5)) {
                println!("  {:.2} s", time.as_secs_f64());
                return Ok(time);
            }
        }
        ensure!(asked.elapsed() < PATIENCE, "the three old shards still own {owned:?} slots");
        sleep(POLL).await;
    }
}
