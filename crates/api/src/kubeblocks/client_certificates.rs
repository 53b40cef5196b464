//! Whether a server with TLS demands certificates of its clients, as etcd does under KubeBlocks.

use ballast_model::{
    ClientCertificates, Parameters,
    pod::{AUTHORITIES_FILE, SERVER_TLS_DIR},
};

use super::{findings::Findings, group::Group};
use crate::{ComponentSpec, Existing};

/// A new Component does, and a running one goes on as it is, unless the manifest says otherwise.
pub fn demand(group: &Group, spec: &mut ComponentSpec, existing: Option<&Existing>, findings: &mut Findings) {
    let rules = group.definition.tls.client_certificates.as_ref().filter(|_| group.written.tls == Some(true));
    let Some(ClientCertificates { switch, authorities, variables }) = rules else { return };
    if spec.pods_mut().any(|pod| pod.env.iter().any(|it| variables.contains(&it.name))) {
        return;
    }
    let running = existing.and_then(|it| it.parameters.as_ref());
    let is_on = |parameters: &Parameters| parameters.get(switch).map(|it| is_true(it));
    if is_on(&spec.parameters).unwrap_or_else(|| running.is_none_or(|it| is_on(it) == Some(true))) {
        for (name, value) in
            [(switch, "true".into()), (authorities, format!("{SERVER_TLS_DIR}/{AUTHORITIES_FILE}"))]
        {
            spec.parameters.entry(name.clone()).or_insert_with(|| value.clone());
            // Otherwise it would admit anybody while its parameters are on trial.
            spec.founding.parameters.insert(name.clone(), value);
        }
    } else if [switch, authorities].iter().all(|it| !spec.parameters.contains_key(*it)) {
        findings.advise(
            format!("{}.parameters[{switch}]", group.path),
            "clients need no certificate, though those of a new cluster with TLS do",
            "Give each client a certificate, and then set this parameter to true. Or set it to false to silence this.",
        );
    }
}

/// In any of Go's spellings.
fn is_true(value: &str) -> bool {
    ["1", "t", "true"].iter().any(|it| value.trim_matches(['"', '\'']).eq_ignore_ascii_case(it))
}
