//! How long writes pause when a primary's node is lost, under Sentinels that wait twenty seconds.

use std::time::Duration;

use anyhow::{Result, ensure};
use ballast_lab::{Node, NodeAction};
use futures::future::try_join_all;

use super::plain::Plain;
use crate::{
    bench::{faults::Pause, stand::quiet},
    harness::{
        Engine, Site, Writer, eventually,
        redis::{Login, PORT, Redis, SENTINEL_PORT, Sentinel, Sentinels, Way},
    },
};

/// As KubeBlocks has it.
const DOWN_AFTER_MS: u32 = 20_000;
const MASTER_NAME: &str = "plain";
/// Of a Sentinel's pings.
const PERIOD: Duration = Duration::from_secs(1);

/// A server and a Sentinel on each node. The client asks the Sentinels, so it waits for no Service to move.
pub async fn node_loss(site: &Site) -> Result<Pause> {
    let plain = Plain::new(site);
    let [first, others @ ..] = Node::ALL;
    let server = format!("appendonly yes\nmasterauth {}\nrepl-diskless-sync-delay 0", plain.password);
    let primary = plain.start("primary", first, PORT, "", &server).await?;
    let replica = format!("{server}\nreplicaof {} {PORT}", primary.address.host);
    try_join_all(
        others.map(async |node| plain.start(&format!("replica-{node}"), node, PORT, "", &replica).await),
    )
    .await?;

    let config = format!(
        "sentinel monitor {MASTER_NAME} {} {PORT} 2\nsentinel auth-pass {MASTER_NAME} {}\n\
         sentinel down-after-milliseconds {MASTER_NAME} {DOWN_AFTER_MS}",
        primary.address.host, plain.password
    );
    let start = async |node| {
        plain.start(&format!("sentinel-{node}"), node, SENTINEL_PORT, "--sentinel", &config).await
    };
    let addresses = try_join_all(Node::ALL.map(start)).await?.into_iter().map(|it| it.address).collect();
    let sentinels =
        Sentinels { addresses, password: plain.password.clone(), master_name: MASTER_NAME.into() };
    eventually("the Sentinels to meet", async || {
        for address in &sentinels.addresses {
            let known = sentinels.known_to(address).await?;
            ensure!(known.replicas.len() == 2 && known.sentinels.len() == 2, "{address} has {known:?}");
        }
        Ok(())
    })
    .await?;

    let login = Login { way: Way::Asking(sentinels), password: plain.password.clone() };
    let writer = Writer::start_at::<Redis<Sentinel>>(login.clone()).await?;
    quiet(site, PERIOD.mul_f64(rand::random())).await?;
    site.lab.node(first, NodeAction::Off).await?;
    writer.more(50).await?;
    let ledger = writer.stop().await?;
    let found = eventually("the new primary", async || {
        ledger.found_in(&Redis::<Sentinel>::open(&login).await?).await
    });
    let pause = Pause { gap: ledger.longest_gap(), lost: ledger.len() - found.await? };
    println!("  {:.3} s, {} rows lost", pause.gap.as_secs_f64(), pause.lost);
    site.lab.heal().await?;
    plain.remove().await.map(|()| pause)
}
