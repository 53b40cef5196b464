//! Changing what the members are.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use ballast_lab::Host;
use ballast_model::{Code, Epoch};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::{Lifecycle, Way, change::Change};
use crate::harness::{Database, Dialect, Engine, OtherMajor, Process, Request, Setting, eventually};

async fn epochs<E: Engine>(db: &Database<E>) -> Result<Vec<Epoch>> {
    let mut epochs = Vec::new();
    for group in db.groups().await? {
        epochs.push(group.assignment().await?.epoch());
    }
    Ok(epochs)
}

pub async fn settings<E: Engine>(life: &mut Lifecycle<E>, way: Way) -> Result<()> {
    let (db, writers) = (&life.db.clone(), life.writers().await?);
    let set = async |setting: &Setting| {
        Change::Set(setting).make(db, way).await?;
        db.has_setting(setting.name, setting.value).await
    };
    if way == Way::Edit {
        db.edit("parameters", json!({})).await?;
    }
    let (before, epoch) = (db.outlooks().await?, epochs(db).await?);
    set(&E::RELOADED).await?;
    let has_failed_over = epochs(db).await? != epoch;
    for (before, after) in before.iter().zip(db.outlooks().await?) {
        // A busy lab can depose a primary at any time, and that restarts this one server.
        let was_deposed = before.is_primary && has_failed_over;
        ensure!(
            after.started == before.started || was_deposed || !E::RELOADS,
            "a reload restarted {before:?}"
        );
    }
    set(&E::READ_AT_START).await?;

    let (invalid, words) = &E::INVALID;
    let reserved = E::ADDON
        .map_or(format!("Ballast sets {} itself", E::RESERVED.name), |_| "write it on one line".into());
    for (setting, code, words) in
        [(&E::RESERVED, Code::InvalidSpec, reserved.as_str()), (invalid, Code::ParametersRefused, words)]
    {
        match way {
            Way::Edit => {
                let good = [E::RELOADED, E::READ_AT_START];
                let all = good.iter().chain([setting]).map(|it| (it.name.to_owned(), it.value.into()));
                db.edit("parameters", serde_json::Map::from_iter(all)).await?;
                db.blocked(code, words).await?;
            }
            Way::Request => {
                Change::Set(setting).is_refused(db, words).await?;
                ensure!(!db.written("parameters").await?.contains(setting.name), "it stayed in the spec");
            }
        }
    }

    if way == Way::Request {
        return life.verify(writers).await;
    }
    // The last good settings boot, even while the spec has a bad one.
    let reboot = async {
        db.delete_every_pod().await?;
        writers.more(10).await?;
        for Setting { name, value } in [E::RELOADED, E::READ_AT_START] {
            db.has_setting(name, value).await?;
        }
        db.edit("parameters", json!({})).await
    };
    writers.direct.through(db, reboot).await?;
    life.verify(writers).await?;
    let value = db.connect().await?.setting(E::READ_AT_START.name).await?;
    ensure!(value != E::READ_AT_START.value, "it did not go back to its default");
    db.has_setting(E::READ_AT_START.name, &value).await
}

pub async fn sizes<E: Engine>(life: &mut Lifecycle<E>, way: Way) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    // Requests come after edits, and go further. Lowering the memory replaces every pod, so it is done once.
    let (cpu, raised, lowered, gibibytes) = match way {
        Way::Edit => ("1200m", "768Mi", None, 4),
        Way::Request => ("1500m", "896Mi", Some("704Mi"), 6),
    };
    let before = db.pod_uids().await?;
    for (memory, is_in_place) in [(raised, true)].into_iter().chain(lowered.map(|it| (it, false))) {
        Change::Resize { cpu, memory }.make(db, way).await?;
        let in_force = "jsonpath={.items[*].status.containerStatuses[0].resources.limits['cpu','memory']}";
        let found = db.site.kubectl(&["get", "pods", "-l", &db.members_selector(), "-o", in_force]).await?;
        let wanted = [cpu, memory].map(|amount| vec![amount; before.len()].join(" ")).join(" ");
        ensure!(found == wanted, "the pods have {found}");
        ensure!((db.pod_uids().await? == before) == is_in_place, "in place should be {is_in_place}");
    }

    Change::Expand { gibibytes }.make(db, way).await?;
    for pod in db.pods().await? {
        let bytes = Process::watchdog(&pod)?.volume_bytes(E::DATA_PATH)?;
        ensure!(bytes.div_ceil(1 << 30) == gibibytes, "the volume has {bytes} bytes");
    }
    Change::Expand { gibibytes: gibibytes - 1 }.is_refused(db, "cannot shrink").await?;
    life.verify(writers).await
}

pub async fn upgrade<E: Engine>(life: &mut Lifecycle<E>, way: Way) -> Result<()> {
    let ([old, new], db, writers) = (E::MINORS, &life.db.clone(), life.writers().await?);
    let all_run = async |version: &str| {
        let outlooks = db.outlooks().await?;
        ensure!(outlooks.iter().all(|it| it.version.starts_with(version)), "{outlooks:?}");
        Ok(())
    };
    all_run(old).await?;
    Change::Upgrade(new).make(db, way).await?;
    all_run(new).await?;

    let (refusals, (asked, runs)) = match E::OTHER_MAJOR {
        OtherMajor::Refused { version, words } => (vec![(version, words), (old, E::DOWNGRADE)], (new, new)),
        OtherMajor::InPlace { version } if way == Way::Edit => {
            an_online_upgrade_spares_the_slot(db, version, new).await?;
            (vec![(old, E::DOWNGRADE)], (new, new))
        }
        OtherMajor::InPlace { version } => {
            Change::Upgrade(version).make(db, way).await?;
            all_run(version).await?;
            (vec![(new, "the data belongs to")], (version, version))
        }
        OtherMajor::Opens { version, runs } => {
            Change::Upgrade(version).make(db, way).await?;
            all_run(runs).await?;
            (vec![(new, E::DOWNGRADE)], (version, runs))
        }
    };
    let before = db.objects().await?;
    for (version, words) in refusals {
        if way == Way::Request {
            Change::Upgrade(version).is_refused(db, words).await?;
        } else {
            db.edit("serviceVersion", version).await?;
            db.blocked(Code::InvalidSpec, words).await?;
        }
    }
    db.edit("serviceVersion", asked).await?;
    life.verify(writers).await?;
    let changed = Vec::from_iter(db.objects().await?.symmetric_difference(&before).cloned());
    ensure!(changed.is_empty(), "a refused version changed {changed:?}");
    all_run(runs).await
}

pub async fn exposure<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let service = match E::DIALECT {
        Dialect::KubeBlocks => {
            db.operate(Request::expose("Enable")).await?;
            format!("{}-public", db.component_name())
        }
        Dialect::Zalando => {
            db.edit("allowedSourceRanges", json!([format!("{}/32", Host::Client.address())])).await?;
            db.edit("enableMasterLoadBalancer", true).await?;
            eventually("a load balancer", async || load_balancer(db, &db.write_service()).await).await?;
            db.write_service()
        }
    };
    let login = db.config_for(&load_balancer(db, &service).await?.to_string()).await?;
    for pod in db.pods().await?.iter().rev() {
        if E::HANDS_OVER {
            db.switch_over_to(&pod.name_any()).await?;
        }
        eventually("the primary behind the load balancer", async || {
            let outlook = E::open(&login).await?.outlook().await?;
            ensure!(outlook.is_primary || E::ANY_MEMBER_WRITES, "{outlook:?}");
            Ok(())
        })
        .await?;
    }
    let services = db.site.api::<Service>();
    match E::DIALECT {
        Dialect::KubeBlocks => {
            db.operate(Request::expose("Disable")).await?;
            ensure!(services.get_opt(&service).await?.is_none(), "the Service is still there");
        }
        Dialect::Zalando => {
            db.edit("enableMasterLoadBalancer", false).await?;
            db.running().await?;
            let kind = services.get(&service).await?.spec.and_then(|it| it.type_);
            ensure!(kind.as_deref() == Some("ClusterIP"), "the Service is of the type {kind:?}");
        }
    }
    life.verify(writers).await
}

async fn load_balancer<E: Engine>(db: &Database<E>, service: &str) -> Result<IpAddr> {
    Ok(db.site.kubectl(&["get", "svc", service, "-o", "jsonpath={..ingress[0].ip}"]).await?.parse()?)
}

pub async fn authentication<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (writers, session) = (life.writers().await?, life.db.connect().await?);
    eventually("authentication", async || session.enable_authentication().await).await?;
    life.verify(writers).await
}

pub async fn password<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    // DIGEST-MD5 hashes a password that fits Latin-1 as that, which the tests' ZooKeeper client does not.
    const NEW: &str = "it's \"new\" \\ $1 é€@/:";
    let (db, writers) = (&life.db, life.writers().await?);
    let old = db.secret(E::ADMINISTRATOR, "password").await?;
    life.ledger.extend(writers.stop().await?);
    let change = json!({"stringData": {"password": NEW}});
    db.site.patch("secret", &db.secret_name(E::ADMINISTRATOR), &change).await?;
    // Where each server has its own accounts, one may know the password before another.
    db.outlooks().await?;
    life.ledger.verify(db).await?;
    let is_dropped = async || {
        for member in db.pods().await?.iter().map(ResourceExt::name_any) {
            let login = db.over_its_transport(E::login(&db.address_of(&member).await?, &old));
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
    let writers = life.writers().await?;
    life.verify(writers).await?;
    ensure!(life.db.secret(E::ADMINISTRATOR, "password").await? == NEW, "the Secret was overwritten");
    Ok(())
}

/// New members could not go on with the lifecycle's logical slot.
async fn an_online_upgrade_spares_the_slot<E: Engine>(
    db: &Database<E>,
    major: &str,
    running: &str,
) -> Result<()> {
    let claims = db.claims().await?.len();
    db.edit("upgradeStrategy", "Online").await?;
    db.edit("serviceVersion", major).await?;
    db.blocked(Code::UpgradeRefused, "the logical slot").await?;
    db.edit("serviceVersion", running).await?;
    db.edit("upgradeStrategy", "InPlace").await?;
    eventually("the new members to go", async || {
        ensure!(db.claims().await?.len() == claims, "a claim is left");
        Ok(())
    })
    .await?;
    db.running().await
}
