//! `tls` and `issuer`, and what a component gets whose manifest has neither.

use std::collections::BTreeMap;

use ballast_model::{Definition, TlsScope};

use super::{
    findings::Findings, group::Group, names::Names, parameters::is_among, spec::text, watchers::Listed,
};
use crate::{Blueprint, ComponentSpec, Existing, Lifetimes, Opaque, SecretKey, TlsSource, TlsSpec};

pub fn lower(group: &Group, names: &Names, findings: &mut Findings) -> Option<TlsSpec> {
    let Group { path, written, definition, release, .. } = *group;
    if written.tls != Some(true) {
        findings.ignore_if_set(
            format!("{path}.issuer"),
            &Opaque::of(&written.issuer),
            "it has no effect without tls",
        );
        return None;
    }
    if definition.engine == ballast_model::Engine::Declared {
        return findings.give_up(format!("{path}.tls"), "this release of Ballast has no TLS for add-ons");
    }
    if let Some(since) = definition.tls.since.as_ref().filter(|since| release.version < **since) {
        return findings
            .give_up(format!("{path}.tls"), format!("{} has TLS only from {since} on", definition.name));
    }
    let issuer = written.issuer.clone().unwrap_or_default();
    let source = match text(&issuer.name) {
        None | Some("KubeBlocks") => {
            let why = "it has no effect unless the issuer is UserProvided";
            findings.ignore_if_set(format!("{path}.issuer.secretRef"), &Opaque::of(&issuer.secret_ref), why);
            None
        }
        Some("UserProvided") => source(group, findings),
        Some(other) => findings.give_up(
            format!("{path}.issuer.name"),
            format!("{other:?} is no issuer; choose from: KubeBlocks, UserProvided"),
        ),
    };
    Some(TlsSpec { source, ..issued(TlsScope::All, group.timing.lifetimes, names) })
}

/// By the cluster's own authority.
fn issued(scope: TlsScope, lifetimes: Lifetimes, names: &Names) -> TlsSpec {
    let secrets = scope.is_all().then(|| names.tls_secret()).into_iter().collect();
    TlsSpec { scope, source: None, lifetimes, secrets, publishes_key: true }
}

/// Where `tls` is unset, new Components get the engine's default and running ones stay as they are. It has to be known who is watched.
pub fn settle(
    cluster: &str,
    listed: &Listed,
    existing: &BTreeMap<String, Existing>,
    lifetimes: Lifetimes,
    blueprint: &mut Blueprint,
    findings: &mut Findings,
) {
    let Listed { entry, definition, .. } = listed;
    let field = format!("{}.tls", entry.template_path());
    let own: Vec<_> =
        blueprint.components.iter_mut().filter(|it| Some(it.1.entry_name()) == entry.name).collect();
    let running = |name: &str| existing.get(name).filter(|it| it.has_tls.is_some());
    // A new shard has to work with those that run.
    let precedent = own.iter().find_map(|(name, _)| running(name));
    for (name, spec) in own {
        if entry.template.tls.is_none() {
            let offered = default_scope(spec, definition);
            let kept = |it: &Existing| it.tls_scope.filter(|had| definition.tls.by_default == Some(*had));
            let is_by_hand = spec.parameters.iter().any(|(name, value)| {
                is_among(name, &definition.tls.own_parameters)
                    || (value.trim_matches(['\'', '"']).is_empty()
                        && is_among(name, &definition.tls.version_parameters))
            });
            let scope = precedent.map_or(offered, kept).filter(|_| !is_by_hand);
            let names = Names { cluster, component: &spec.short_name };
            spec.set_tls(scope.map(|scope| issued(scope, lifetimes, &names)));
            if offered.is_some() && scope.is_none() && (spec.replicas > 1 || spec.shard.is_some()) {
                advise(&field, definition, findings);
            }
        }
        let had = running(name).map(|it| it.tls_scope).filter(|had| *had != spec.tls_scope());
        had.filter(|_| !definition.tls.can_be_switched)
            .inspect(|had| refuse_change(&field, *had, definition, findings));
    }
}

fn default_scope(spec: &ComponentSpec, definition: &Definition) -> Option<TlsScope> {
    // Sentinel sends clients to the port that it uses itself, so members can have no port of their own.
    let is_watched = spec.decider != definition.replication.decider();
    let is_too_old = definition.tls.since.as_ref().is_some_and(|since| spec.version < *since);
    definition.tls.by_default.filter(|_| !is_watched && !is_too_old)
}

fn advise(field: &str, definition: &Definition, findings: &mut Findings) {
    let step = match definition.tls.can_be_switched {
        true => "Set tls to true. That takes a rolling restart, and plaintext clients go on working.",
        false => "Running members cannot take TLS on. Back the cluster up, and restore it as a new one.",
    };
    let why = "Ballast does not encrypt the traffic between its members, as it does in a new cluster";
    findings.advise(field.into(), why, &format!("{step} Or set tls to false to silence this."));
}

fn refuse_change(field: &str, had: Option<TlsScope>, definition: &Definition, findings: &mut Findings) {
    let name = &definition.name;
    let why = match had {
        Some(TlsScope::Members) => format!(
            "{name} was created with TLS between its members only, and that cannot change; remove the field"
        ),
        _ => format!(
            "members of {name} with and without TLS cannot work together; set it back to {}",
            had.is_some()
        ),
    };
    findings.refuse(field, why);
}

/// The keys default to cert-manager's.
fn source(group: &Group, findings: &mut Findings) -> Option<TlsSource> {
    let path = format!("{}.issuer.secretRef", group.path);
    let reference = group.written.issuer.as_ref()?.secret_ref.clone().unwrap_or_default();
    let name =
        text(&reference.name).or_else(|| findings.give_up(format!("{path}.name"), "name the Secret"))?;
    if text(&reference.namespace)
        .zip(group.cluster.metadata.namespace.as_deref())
        .is_some_and(|(named, own)| named != own)
    {
        let why =
            "the Secret must be in the cluster's own namespace, or a cluster could read any namespace's";
        findings.refuse(format!("{path}.namespace"), why);
    }
    let key = |written: &Option<String>, usual: &str| SecretKey {
        name: name.into(),
        key: text(written).unwrap_or(usual).into(),
    };
    Some(TlsSource {
        certificate: key(&reference.cert, "tls.crt"),
        key: key(&reference.key, "tls.key"),
        authorities: Some(key(&reference.ca, "ca.crt")),
    })
}
