//! `tls` and `issuer`.

use super::{findings::Findings, group::Group, names::Names, spec::text};
use crate::{Opaque, SecretKey, TlsSource, TlsSpec};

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
    Some(TlsSpec {
        source,
        lifetimes: group.timing.lifetimes,
        secrets: vec![names.tls_secret()],
        publishes_key: true,
    })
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
