//! `ballast`, as a person would use it.

use anyhow::{Context, Result, ensure};

use ballast_model::Code;
use serde_json::Value;

use crate::harness::{Database, Manifest, Site, Writer};

async fn ballast(site: &Site, line: &str, input: &str) -> Result<String> {
    site.command("ballast", &line.split(' ').collect::<Vec<_>>(), input).await
}

async fn prints(site: &Site, line: &str, expected: &[&str]) -> Result<()> {
    let output = ballast(site, line, "").await?;
    ensure!(expected.iter().all(|it| output.contains(it)) && !output.contains('\x1b'), "{line}:\n{output}");
    Ok(())
}

async fn fails(site: &Site, line: &str, expected: &str) -> Result<()> {
    let error = ballast(site, line, "").await.err().with_context(|| format!("{line} succeeded"))?;
    ensure!(error.to_string().contains(expected), "{error}");
    Ok(())
}

pub async fn runs_a_cluster_from_creation_to_deletion(site: Site) -> Result<()> {
    let db: Database = site.database("pg");
    ballast(&site, "cluster create postgresql pg --version=17.5 --replicas=2 --storage=2 --wait", "").await?;
    let writer = Writer::start(&db).await?;
    fails(&site, "cluster stop pg", "nothing was done").await?;
    fails(&site, "cluster configure pg --set=work_mem=lots --auto-approve=true --wait", "invalid value")
        .await?;
    for operation in [
        "configure pg --set=work_mem=9MB,search_path=a,public",
        "scale-out pg --replicas=1",
        "promote pg --candidate=pg-postgresql-2",
        "scale-in pg --online-instances=pg-postgresql-2",
        "vscale pg --cpu=1",
        "volume-expand pg --storage=3",
        "upgrade pg",
        "expose pg --type=internet --enable=true",
        "rebuild-instance pg --instances=pg-postgresql-1 --in-place --force",
        "stop pg",
        "start pg",
        "restart pg",
    ] {
        ballast(&site, &format!("cluster {operation} --wait"), "pg\n").await?;
    }
    fails(
        &site,
        "cluster vscale pg --cpu=64 --name=huge --auto-approve --wait --timeout=2s",
        "the work goes on",
    )
    .await?;
    db.blocked(Code::Unschedulable, "").await?;
    prints(&site, "explain pg", &["Unschedulable on Pod/", "Insufficient cpu", "Remedy: "]).await?;
    prints(&site, "cluster list-ops pg", &["huge", "VerticalScaling", "Running"]).await?;
    ballast(&site, "cluster cancel-ops huge --auto-approve", "").await?;
    writer.verify(&db).await?;

    prints(&site, "cluster list -A", &["NAMESPACE", &site.namespace]).await?;
    prints(&site, "cluster list-instances pg", &["pg-postgresql-1", "primary", "secondary"]).await?;
    prints(&site, "cluster describe pg", &[" kB", "Requested", "17.10", "3Gi", "10.201.0.", "9MB"]).await?;
    prints(&site, "cluster logs pg", &["database system is ready"]).await?;
    ensure!(ballast(&site, "cluster connect pg -- -At", "SHOW search_path").await? == "a,public\n");
    let as_plugin = tokio::process::Command::new("kubectl")
        .args(["ballast", "cluster", "list", "-o", "json", "-n", &site.namespace])
        .output();
    let listed: Value = serde_json::from_slice(&as_plugin.await?.stdout)?;
    ensure!(listed["items"][0]["metadata"]["name"] == "pg", "{listed}");
    let exported =
        site.kubectl(&["get", "clusters,ops", "-o", "yaml", "--field-selector=metadata.name!=huge"]).await?;
    ballast(&site, "check -f -", &exported).await?;

    fails(&site, "cluster delete pg", "ALL OF ITS DATA").await?;
    ballast(&site, "cluster delete pg --wait", "pg\n").await?;
    db.nothing_is_left().await
}

pub async fn says_when_the_operator_is_down(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.running().await?;
    ensure!(!ballast(&site, "explain pg", "").await?.contains("operator"), "it blames the operator");

    site.scale_operators("0").await?;
    let said = async {
        db.seed().await?;
        crate::harness::eventually("it to say so", async || {
            prints(&site, "explain pg", &["The operator is down: it is scaled to 0", "It last worked at"])
                .await
        })
        .await
    };
    said.await.and(site.scale_operators("2").await)?;
    db.check_seed().await
}
