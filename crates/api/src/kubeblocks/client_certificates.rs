//! Whether a server with TLS demands certificates of its clients, as etcd does under KubeBlocks.

use ballast_model::{
    ClientCertificates,
    pod::{AUTHORITIES_FILE, SERVER_TLS_DIR},
};

use super::{findings::Findings, group::Group};
use crate::{ComponentSpec, Existing};

/// A new Component does, and one that runs or has kept claims goes on as it is, unless the manifest says otherwise.
pub fn demand(group: &Group, spec: &mut ComponentSpec, existing: Option<&Existing>, findings: &mut Findings) {
    let rules = group.definition.tls.client_certificates.as_ref().filter(|_| group.written.tls == Some(true));
    let Some(rules @ ClientCertificates { switch, authorities, variables }) = rules else { return };
    if spec.pods_mut().any(|pod| pod.env.iter().any(|it| variables.contains(&it.name))) {
        return;
    }
    let running = existing.and_then(|it| it.parameters.as_ref());
    let were_required = match running {
        Some(parameters) => Some(rules.are_required_by(parameters) == Some(true)),
        None => existing.and_then(|it| it.required_client_certificates),
    };
    if rules.are_required_by(&spec.parameters).or(were_required).unwrap_or(true) {
        // A server that checks its clients against the system's authorities goes on so.
        let has_own_trust =
            were_required == Some(true) && running.is_some_and(|it| !it.contains_key(authorities));
        let trust = (!has_own_trust).then(|| (authorities, format!("{SERVER_TLS_DIR}/{AUTHORITIES_FILE}")));
        for (name, default) in trust.into_iter().chain([(switch, "true".into())]) {
            let value = spec.parameters.entry(name.clone()).or_insert(default);
            // Otherwise it would admit anybody while its parameters are on trial.
            spec.bootstrap.parameters.insert(name.clone(), value.clone());
        }
    } else if [switch, authorities].iter().all(|it| !spec.parameters.contains_key(*it)) {
        findings.advise(
            format!("{}.parameters[{switch}]", group.path),
            "clients need no certificate, though those of a new cluster with TLS do",
            "Give each client a certificate, and then set this parameter to true. Or set it to false to silence this.",
        );
    }
}
