//! Changing what the members are.

use anyhow::{Result, ensure};
use ballast_api::operations::OpsPhase;
use ballast_model::{Code, Epoch};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::{Way, started};
use crate::harness::{Database, Engine, Manifest, OtherMajor, Process, Request, Setting, Site, eventually};

async fn starts<E: Engine>(db: &Database<E>) -> Result<Vec<String>> {
    Ok(db.outlooks().await?.into_iter().map(|it| it.started).collect())
}

async fn epochs<E: Engine>(db: &Database<E>) -> Result<Vec<Epoch>> {
    let mut epochs = Vec::new();
    for group in db.groups().await? {
        epochs.push(group.assignment().await?.epoch());
    }
    Ok(epochs)
}

pub async fn settings<E: Engine>(site: Site, way: Way) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3).component("parameters", json!({}))).await?;
    let set = async |setting: &Setting| {
        let edit = (&*format!("parameters/{}", setting.name), setting.value.into());
        way.change(&db, Request::configure(setting), &[edit]).await?;
        db.has_setting(setting.name, setting.value).await
    };
    let (before, epoch) = (starts(&db).await?, epochs(&db).await?);
    set(&E::RELOADED).await?;
    let has_failed_over = epochs(&db).await? != epoch;
    ensure!(starts(&db).await? == before || has_failed_over || !E::RELOADS, "a reload restarted a server");
    set(&E::READ_AT_START).await?;

    let (invalid, words) = &E::INVALID;
    let reserved = E::ADDON
        .map_or(format!("Ballast sets {} itself", E::RESERVED.name), |_| "write it on one line".into());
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
    let reboot = async {
        db.delete_every_pod().await?;
        writer.more(20).await?;
        for Setting { name, value } in [E::RELOADED, E::READ_AT_START] {
            db.has_setting(name, value).await?;
        }
        db.edit("parameters", json!({})).await
    };
    writer.through(&db, reboot).await?;
    writer.verify(&db).await?;
    let value = db.connect().await?.setting(E::READ_AT_START.name).await?;
    ensure!(value != E::READ_AT_START.value, "it did not go back to its default");
    db.has_setting(E::READ_AT_START.name, &value).await
}

pub async fn sizes<E: Engine>(site: Site, way: Way) -> Result<()> {
    let limits = |cpu, memory| json!({"limits": {"cpu": cpu, "memory": memory}});
    let (db, writer) =
        started::<E>(&site, Manifest::lean::<E>(2).component("resources", limits("1", "512Mi"))).await?;
    let before = db.pod_uids().await?;
    for (cpu, memory, is_in_place) in [("2", "768Mi", true), ("2", "640Mi", false)] {
        let resources = limits(cpu, memory);
        way.change(&db, Request::resize(resources.clone()), &[("resources", resources)]).await?;
        let in_force = "jsonpath={.items[*].status.containerStatuses[0].resources.limits['cpu','memory']}";
        let found = site.kubectl(&["get", "pods", "-l", &db.members_selector(), "-o", in_force]).await?;
        let wanted = [cpu, memory].map(|amount| vec![amount; before.len()].join(" ")).join(" ");
        ensure!(found == wanted, "the pods have {found}");
        ensure!((db.pod_uids().await? == before) == is_in_place, "in place should be {is_in_place}");
    }

    let size = "volumeClaimTemplates/0/spec/resources/requests/storage";
    way.change(&db, Request::expand("4Gi"), &[(size, "4Gi".into())]).await?;
    for pod in db.pods().await? {
        let bytes = Process::watchdog(&pod)?.volume_bytes(E::DATA_PATH)?;
        ensure!(bytes.div_ceil(1 << 30) == 4, "the volume has {bytes} bytes");
    }
    db.submit(Request::expand("3Gi")).await?.ends(OpsPhase::Failed, "cannot shrink").await?;
    writer.verify(&db).await
}

pub async fn upgrade<E: Engine>(site: Site, way: Way) -> Result<()> {
    let [old, new] = E::MINORS;
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3).component("serviceVersion", old)).await?;
    let all_run = async |version: &str| {
        let outlooks = db.outlooks().await?;
        ensure!(outlooks.iter().all(|it| it.version.starts_with(version)), "{outlooks:?}");
        Ok(())
    };
    all_run(old).await?;
    way.change(&db, Request::upgrade(new), &[("serviceVersion", new.into())]).await?;
    all_run(new).await?;

    let (refusals, (asked, runs)) = match E::OTHER_MAJOR {
        OtherMajor::Refused { version, words } => (vec![(version, words), (old, "downgrade")], (new, new)),
        OtherMajor::Opens { version, runs } => {
            way.change(&db, Request::upgrade(version), &[("serviceVersion", version.into())]).await?;
            all_run(runs).await?;
            (vec![(new, "downgrade")], (version, runs))
        }
    };
    let before = db.objects().await?;
    for (version, words) in refusals {
        if way == Way::Request {
            db.submit(Request::upgrade(version)).await?.ends(OpsPhase::Failed, words).await?;
        } else {
            db.edit("serviceVersion", version).await?;
            db.blocked(Code::InvalidSpec, words).await?;
        }
    }
    db.edit("serviceVersion", asked).await?;
    writer.verify(&db).await?;
    ensure!(db.objects().await? == before, "a refused version changed something");
    all_run(runs).await
}

pub async fn exposure<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(2)).await?;
    db.operate(Request::expose("Enable")).await?;
    let name = format!("{}-public", db.component_name());
    let address = site.kubectl(&["get", "svc", &name, "-o", "jsonpath={..ingress[0].ip}"]).await?;
    for pod in db.pods().await?.iter().rev() {
        if E::HANDS_OVER {
            db.switch_over_to(&pod.name_any()).await?;
        }
        eventually("the primary behind the load balancer", async || {
            let outlook = E::open(&db.config_for(&address).await?).await?.outlook().await?;
            ensure!(outlook.is_primary || E::ANY_MEMBER_WRITES, "{outlook:?}");
            Ok(())
        })
        .await?;
    }
    db.operate(Request::expose("Disable")).await?;
    ensure!(site.api::<Service>().get_opt(&name).await?.is_none(), "the Service is still there");
    writer.verify(&db).await
}

pub async fn password<E: Engine>(site: Site) -> Result<()> {
    // DIGEST-MD5 hashes a password that fits Latin-1 as that, which the tests' ZooKeeper client does not.
    const NEW: &str = "it's \"new\" \\ $1 é€@/:";
    let manifest = Manifest::lean::<E>(3).annotated("password-overlap-seconds", "5");
    let (db, writer) = started::<E>(&site, manifest).await?;
    let (old, ledger) = (db.secret(E::ADMINISTRATOR, "password").await?, writer.stop().await?);
    site.patch("secret", &db.secret_name(E::ADMINISTRATOR), &json!({"stringData": {"password": NEW}}))
        .await?;
    // Where each server has its own accounts, one may know the password before another.
    db.outlooks().await?;
    ledger.verify(&db).await?;
    let is_dropped = async || {
        for member in db.pods().await?.iter().map(ResourceExt::name_any) {
            let login = E::login(&db.address_of(&member).await?, &old);
            ensure!(E::open(&login).await.is_err(), "the old password still works on {member}");
            db.connect_member(&member).await?;
        }
        Ok(())
    };
    if E::KEEPS_OLD_PASSWORD {
        eventually("the overlap to end", is_dropped).await?;
    } else {
        is_dropped().await?;
    }

    let writer = crate::harness::Writer::start(&db).await?;
    db.operate(Request::restart()).await?;
    ensure!(db.secret(E::ADMINISTRATOR, "password").await? == NEW, "the Secret was overwritten");
    writer.verify(&db).await
}
