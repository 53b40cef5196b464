//! A topology of two components, of which one has no roles and the other no volume either.

use anyhow::{Result, ensure};
use ballast_api::Phase;

use crate::harness::{Database, Site, eventually};

pub async fn components_go_in_order_and_know_each_other(site: Site) -> Result<()> {
    let manifest =
        include_str!("../../../manifests/addon-topology.yaml").replace("__SITE__", &site.namespace);
    let db: Database = site.database("db");
    let ask = async |words: &[&str]| {
        site.kubectl(&[&["exec", "db-store-0", "-c", "store", "--", "valkey-cli"], words].concat()).await
    };
    let story = async || {
        site.command("kubectl", &["apply", "-f", "-"], &manifest).await?;
        db.phase(Phase::Running).await?;
        eventually("the story", async || ask(&["lrange", "story", "0", "-1"]).await).await
    };
    let first = story().await?;
    ensure!(first == "store made\nclient started\n", "{first}");
    ensure!(ask(&["config", "get", "tcp-backlog"]).await?.ends_with("\n51\n"), "the expression was not used");
    db.delete().await?;
    // On the kept claim, whose record says that the store was made.
    let second = story().await?;
    ensure!(second == first + "gone: client\nclient started\n", "{second}");
    Ok(())
}
