//! Changing what the members are.

use anyhow::{Result, ensure};
use ballast_api::operations::OpsPhase;
use ballast_model::Code;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::{Way, started};
use crate::harness::{Database, Engine, Manifest, Request, Setting, Site, eventually};

async fn starts<E: Engine>(db: &Database<E>) -> Result<Vec<String>> {
    Ok(db.outlooks().await?.into_iter().map(|it| it.started).collect())
}

pub async fn settings<E: Engine>(site: Site, way: Way) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3).component("parameters", json!({}))).await?;
    let set = async |setting: &Setting| {
        let edit = (&*format!("parameters/{}", setting.name), setting.value.into());
        way.change(&db, Request::configure(setting), &[edit]).await?;
        db.has_setting(setting.name, setting.value).await
    };
    let (before, epoch) = (starts(&db).await?, db.assignment().await?.epoch());
    set(&E::RELOADED).await?;
    let has_failed_over = db.assignment().await?.epoch() != epoch;
    ensure!(starts(&db).await? == before || has_failed_over, "a reload restarted a server");
    set(&E::READ_AT_START).await?;

    let (invalid, words) = &E::INVALID;
    let reserved = format!("Ballast sets {} itself", E::RESERVED.name);
    for (setting, code, words) in
        [(&E::RESERVED, Code::InvalidSpec, reserved.as_str()), (invalid, Code::ParametersRefused, words)]
    {
        if way == Way::Request {
            db.submit(Request::configure(setting)).await?.ends(OpsPhase::Failed, words).await?;
            ensure!(!db.written("parameters").await?.contains(setting.name), "it stayed in the spec");
        } else {
            let good = [E::RELOADED, E::READ_AT_START];
            let all = good.iter().chain([setting]).map(|it| (it.name.to_owned(), it.value.into()));
            db.edit("parameters", serde_json::Map::from_iter(all)).await?;
            db.blocked(code, words).await?;
        }
    }
    // The last good settings boot, even while the spec has a bad one.
    site.kubectl(&["delete", "pods", "-l", &db.selector()]).await?;
    writer.more(20).await?;
    for Setting { name, value } in [E::RELOADED, E::READ_AT_START] {
        db.has_setting(name, value).await?;
    }
    db.edit("parameters", json!({})).await?;
    writer.verify(&db).await?;
    let value = db.connect().await?.setting(E::READ_AT_START.name).await?;
    ensure!(value != E::READ_AT_START.value, "it did not go back to its default");
    db.has_setting(E::READ_AT_START.name, &value).await
}

pub async fn sizes<E: Engine>(site: Site, way: Way) -> Result<()> {
    let limits = |cpu, memory| json!({"limits": {"cpu": cpu, "memory": memory}});
    let (db, writer) =
        started::<E>(&site, Manifest::of::<E>(2).component("resources", limits("1", "512Mi"))).await?;
    let before = db.pod_uids().await?;
    for (cpu, memory, is_in_place) in [("2", "768Mi", true), ("2", "640Mi", false)] {
        let resources = limits(cpu, memory);
        way.change(&db, Request::resize(resources.clone()), &[("resources", resources)]).await?;
        let in_force = "jsonpath={.items[*].status.containerStatuses[0].resources.limits['cpu','memory']}";
        let found = site.kubectl(&["get", "pods", "-l", &db.selector(), "-o", in_force]).await?;
        ensure!(found == format!("{cpu} {cpu} {memory} {memory}"), "the pods have {found}");
        ensure!((db.pod_uids().await? == before) == is_in_place, "in place should be {is_in_place}");
    }

    let size = "volumeClaimTemplates/0/spec/resources/requests/storage";
    way.change(&db, Request::expand("4Gi"), &[(size, "4Gi".into())]).await?;
    for member in [0, 1] {
        let size = db.exec(&db.member(member), &["df", "--output=size", "-BG", E::DATA_PATH]).await?;
        ensure!(size.contains("4G"), "{size}");
    }
    db.submit(Request::expand("3Gi")).await?.ends(OpsPhase::Failed, "cannot shrink").await?;
    writer.verify(&db).await
}

pub async fn upgrade<E: Engine>(site: Site, way: Way) -> Result<()> {
    let [old, new] = E::MINORS;
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3).component("serviceVersion", old)).await?;
    let all_run = async |version: &str| {
        let outlooks = db.outlooks().await?;
        ensure!(outlooks.iter().all(|it| it.version == version), "{outlooks:?}");
        Ok(())
    };
    all_run(old).await?;
    way.change(&db, Request::upgrade(new), &[("serviceVersion", new.into())]).await?;
    all_run(new).await?;

    let before = db.objects().await?;
    for (version, words) in [(E::NEXT_MAJOR, "the data belongs to"), (old, "downgrade")] {
        if way == Way::Request {
            db.submit(Request::upgrade(version)).await?.ends(OpsPhase::Failed, words).await?;
        } else {
            db.edit("serviceVersion", version).await?;
            db.blocked(Code::InvalidSpec, words).await?;
        }
    }
    db.edit("serviceVersion", new).await?;
    writer.verify(&db).await?;
    ensure!(db.objects().await? == before, "a refused version changed something");
    all_run(new).await
}

pub async fn exposure<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(2)).await?;
    db.operate(Request::expose("Enable")).await?;
    let name = format!("{}-public", db.component_name());
    let address = site.kubectl(&["get", "svc", &name, "-o", "jsonpath={..ingress[0].ip}"]).await?;
    for member in [1, 0] {
        db.switch_over_to(&db.member(member)).await?;
        eventually("the primary behind the load balancer", async || {
            let outlook = E::open(&db.config_for(&address).await?).await?.outlook().await?;
            ensure!(outlook.is_primary, "{outlook:?}");
            Ok(())
        })
        .await?;
    }
    db.operate(Request::expose("Disable")).await?;
    ensure!(site.api::<Service>().get_opt(&name).await?.is_none(), "the Service is still there");
    writer.verify(&db).await
}

pub async fn password<E: Engine>(site: Site) -> Result<()> {
    const NEW: &str = "it's \"new\" \\ $1 é@/:";
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let (old, ledger) = (db.secret(E::ADMINISTRATOR, "password").await?, writer.stop().await?);
    site.patch("secret", &db.secret_name(E::ADMINISTRATOR), &json!({"stringData": {"password": NEW}}))
        .await?;
    ledger.verify(&db).await?;
    let host = db.service_address(&db.write_service()).await?;
    ensure!(E::open(&E::login(&host, &old)).await.is_err(), "the old password still works");

    let writer = crate::harness::Writer::start(&db).await?;
    db.operate(Request::restart()).await?;
    ensure!(db.secret(E::ADMINISTRATOR, "password").await? == NEW, "the Secret was overwritten");
    writer.verify(&db).await
}
