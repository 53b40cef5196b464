//! The fields of a `Cluster` that shape its objects.

use anyhow::{Result, ensure};
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use super::failover::started;
use crate::harness::{Database, Engine, Manifest, Process, Site, Sql, eventually};

async fn leads_to(db: &Database, service: &str, is_primary: bool) -> Result<()> {
    eventually(service, async || {
        let login = db.config_for(&db.service_address(service).await?).await?;
        ensure!(Sql::open(&login).await?.outlook().await?.is_primary == is_primary, "it leads elsewhere");
        Ok(())
    })
    .await
}

pub async fn services_labels_and_annotations(site: Site) -> Result<()> {
    let manifest = Manifest::postgresql(2)
        .spec("services", json!([{"name": "reports", "serviceName": "reports", "roleSelector": "secondary"}]))
        .component("services", json!([{"name": "postgresql", "serviceType": "NodePort"}]))
        .component("labels", json!({"team": "shop"}))
        .component("annotations", json!({"note": "first"}));
    let (db, writer) = started(&site, manifest).await?;
    let get = async |kinds: &str, selector: &str, path: &str| {
        site.kubectl(&["get", kinds, "-l", selector, "-o", &format!("jsonpath={{.items[*].{path}}}")]).await
    };
    leads_to(&db, "pg-reports", false).await?;
    ensure!(get("svc", "team=shop", "spec.type").await?.matches("NodePort").count() == 1, "no NodePort");
    ensure!(get("pods,pvc", "team=shop", "metadata.annotations.note").await? == "first first first first");

    let (pods, address) = (db.pod_uids().await?, db.service_address(&db.write_service()).await?);
    site.create(
        &Manifest::postgresql(2).component("services", json!([{"name": "postgresql", "podService": true}])),
    )
    .await?;
    leads_to(&db, &format!("{}-0", db.write_service()), db.primary().await? == db.member(0)).await?;
    eventually("what left the spec to go", async || {
        let labelled = get("pods,pvc,svc,secrets", "team", "metadata.name").await?;
        let notes = get("pods,pvc,svc,secrets", &db.selector(), "metadata.annotations.note").await?;
        let ports = get("svc", &db.selector(), "spec.ports[*].nodePort").await?;
        ensure!([&labelled, &notes, &ports].iter().all(|it| it.is_empty()), "{labelled} {notes} {ports}");
        ensure!(db.service_address("pg-reports").await.is_err(), "the extra Service is left");
        Ok(())
    })
    .await?;
    ensure!(db.pod_uids().await? == pods, "a pod was replaced");
    ensure!(db.service_address(&db.write_service()).await? == address, "the Service's address changed");
    writer.verify(&db).await
}

pub async fn instance_templates(site: Site) -> Result<()> {
    let big = json!({"name": "big", "resources": {"limits": {"memory": "1Gi"}}, "env": [{"name": "SIZE", "value": "big"}]});
    let (db, writer) = started(&site, Manifest::postgresql(2).component("instances", json!([big]))).await?;
    let names: Vec<String> = db.pods().await?.iter().map(ResourceExt::name_any).collect();
    ensure!(names == ["pg-postgresql-0", "pg-postgresql-big-0"], "{names:?}");
    ensure!(
        db.ask_every_member(async |sql| sql.setting("shared_buffers").await).await? == ["128MB", "256MB"]
    );
    ensure!(db.exec(&names[1], &["printenv", "SIZE"]).await? == "big\n");
    db.switch_over_to(&names[1]).await?;
    db.edit("instances", json!([])).await?;
    writer.verify(&db).await?;
    ensure!(db.pods().await?.iter().map(ResourceExt::name_any).eq([db.member(0), db.member(1)]));
    Ok(())
}

pub async fn system_accounts(site: Site) -> Result<()> {
    let own = |password| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": {"word": password}});
    site.apply(&own("first").to_string()).await?;
    let accounts = |is_disabled| {
        json!([
            {"name": "postgres", "passwordConfig": {"length": 24, "numDigits": 8, "numSymbols": 2}},
            {"name": "kbadmin", "secretRef": {"name": "own", "password": "word"}, "disabled": is_disabled},
        ])
    };
    let (db, writer) =
        started(&site, Manifest::postgresql(2).component("systemAccounts", accounts(false))).await?;
    let drawn = db.secret("postgres", "password").await?;
    ensure!(
        drawn.len() == 24 && drawn.chars().filter(char::is_ascii_digit).count() == 8,
        "it is of another form"
    );
    let host = db.service_address(&db.write_service()).await?;
    let logs_in = async |password, expected: bool| {
        ensure!(Sql::open(Sql::login(&host, password).user("kbadmin")).await.is_ok() == expected, "not yet");
        Ok(())
    };
    eventually("the supplied password", async || logs_in("first", true).await).await?;
    site.apply(&own("second").to_string()).await?;
    eventually("the changed password", async || logs_in("second", true).await).await?;
    db.edit("systemAccounts", accounts(true)).await?;
    eventually("the account to be disabled", async || logs_in("second", false).await).await?;
    writer.verify(&db).await
}

pub async fn update_strategy(site: Site) -> Result<()> {
    let manifest = Manifest::postgresql(3).component("instanceUpdateStrategy", json!({"type": "OnDelete"}));
    let (db, writer) = started(&site, manifest).await?;
    let before = db.pod_uids().await?;
    let has_replaced = async |count: usize| {
        eventually(&format!("{count} new pods and no more"), async || {
            let blockers = db.summary().await?.blockers;
            let held = blockers.iter().filter(|it| it.code == Code::RolloutHeld).count();
            ensure!(held == 3 - count && held == blockers.len(), "{blockers:?}");
            ensure!(db.pod_uids().await?.difference(&before).count() == count, "{blockers:?}");
            Ok(())
        })
        .await
    };
    db.edit("env", json!([{"name": "EDITION", "value": "2"}])).await?;
    has_replaced(0).await?;
    site.kubectl(&["delete", "pod", &db.replicas().await?[0]]).await?;
    has_replaced(1).await?;
    db.edit("instanceUpdateStrategy", json!({"rollingUpdate": {"replicas": 2}})).await?;
    has_replaced(2).await?;
    db.edit("instanceUpdateStrategy", json!({})).await?;
    has_replaced(3).await?;
    writer.verify(&db).await
}

/// The first replica to be replaced resumes streaming late.
pub async fn image_variable_and_version_in_one_edit(site: Site) -> Result<()> {
    let [old, new] = Sql::MINORS;
    let (db, writer) = started(&site, Manifest::postgresql(3).component("serviceVersion", old)).await?;
    let image = format!("registry.lab/{}:extended", site.namespace);
    site.lab.tag_image(&site.lab.engine_image("postgresql", new)?, &image)?;
    let (before, primary) = (db.pod_uids().await?, Process::sandbox(&db.pod(&db.primary().await?).await?)?);
    let rule = "INPUT -p tcp --syn --dport 5432 -s 10.244.0.0/16 ! -i lo -j DROP";
    primary.in_its_network(&format!("iptables -A {rule}"))?;
    let edited = Manifest::postgresql(3)
        .component("serviceVersion", new)
        .component("image", image)
        .component("env", json!([{"name": "EDITION", "value": "2"}]));
    site.create(&edited).await?;
    db.lists(Code::ReplicationBroken, "").await?;
    ensure!(db.pod_uids().await?.difference(&before).count() == 1, "it did not wait for the replica");
    primary.in_its_network(&format!("iptables -D {rule}"))?;
    writer.verify(&db).await?;
    ensure!(db.outlooks().await?.iter().all(|it| it.version == new), "a member was left behind");
    ensure!(db.exec(&db.primary().await?, &["printenv", "EDITION"]).await? == "2\n");
    Ok(())
}

pub async fn old_spellings(site: Site) -> Result<()> {
    let db = site.apply_cluster(include_str!("../../manifests/postgresql-v1alpha1.yaml")).await?;
    db.running().await?;
    db.seed().await?;
    ensure!(db.connect().await?.outlook().await?.version.starts_with("14."), "it runs another version");
    let password =
        ["get", "secret", "old-conn-credential", "-o", "go-template={{base64decode .data.password}}"];
    ensure!(site.kubectl(&password).await? == db.secret("postgres", "password").await?);
    db.operate(crate::harness::Request::scale_out(1)).await?;
    let read =
        ["get", "clusters.v1alpha1.apps.kubeblocks.io", "old", "-o", "jsonpath={.spec.clusterVersionRef}"];
    ensure!(site.kubectl(&read).await? == "postgresql-14.8.0", "the old spelling was lost");
    db.check_seed().await
}
