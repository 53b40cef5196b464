//! The names and labels that applications written against KubeBlocks depend on.

use ballast_model::{Definition, Release};

use super::{ClusterComponent, findings::Findings};
use crate::{
    AccountSpec, Naming, ServiceSpec,
    labels::{self, Labels},
};

pub const FINALIZER: &str = "cluster.kubeblocks.io/finalizer";
const MAX_DNS_LABEL: usize = 63;
const HEADLESS: &str = "headless";
pub const CLAIM_TEMPLATE_LABEL: &str = "apps.kubeblocks.io/vct-name";

pub struct Names<'a> {
    pub cluster: &'a str,
    pub component: &'a str,
}

impl Names<'_> {
    pub fn full(&self) -> String {
        format!("{}-{}", self.cluster, self.component)
    }

    /// Services have the strictest rules and the longest names, so if theirs fit, all do.
    pub fn check(&self, path: &str, definition: &Definition, findings: &mut Findings) {
        const RULE: &str =
            "use lower-case letters, digits and '-', starting with a letter and not ending with '-'";
        for (field, name) in
            [("metadata.name".to_owned(), self.cluster), (format!("{path}.name"), self.component)]
        {
            if !is_dns_label(name) {
                findings.refuse(field, format!("{name:?} cannot be part of a Service's name: {RULE}"));
            }
        }
        let suffixes = definition.services.iter().map(|service| service.suffix.as_str()).chain([HEADLESS]);
        let longest =
            format!("{}-{}", self.full(), suffixes.max_by_key(|suffix| suffix.len()).unwrap_or_default());
        if let Some(excess @ 1..) = longest.len().checked_sub(MAX_DNS_LABEL) {
            let most = self.cluster.len().saturating_sub(excess);
            findings.refuse(
                "metadata.name",
                format!("it may have at most {most} characters, or the Service {longest} would have over {MAX_DNS_LABEL}"),
            );
        }
    }

    pub fn naming(
        &self,
        path: &str,
        written: &ClusterComponent,
        release: &Release,
        findings: &mut Findings,
    ) -> Naming {
        let mut labels = users_own(&format!("{path}.labels"), &written.labels, findings);
        labels.extend(pairs([
            ("app.kubernetes.io/managed-by", "kubeblocks"),
            ("app.kubernetes.io/instance", self.cluster),
            ("app.kubernetes.io/component", &release.series),
            ("apps.kubeblocks.io/component-name", self.component),
        ]));
        Naming {
            labels,
            annotations: users_own(&format!("{path}.annotations"), &written.annotations, findings),
            pod_labels: pairs([
                ("apps.kubeblocks.io/service-version", &release.version.to_string()),
                ("apps.kubeblocks.io/release-phase", "stable"),
                ("workloads.kubeblocks.io/instance", &self.full()),
                ("workloads.kubeblocks.io/managed-by", "InstanceSet"),
            ]),
            pod_name_label: "apps.kubeblocks.io/pod-name".into(),
            role_label: ROLE_LABEL.into(),
            primary_role: "primary".into(),
            secondary_role: "secondary".into(),
            headless_service: format!("{}-{HEADLESS}", self.full()),
        }
    }

    pub fn services(&self, definition: &Definition) -> Vec<ServiceSpec> {
        let services = definition.services.iter();
        services
            .map(|service| ServiceSpec {
                name: format!("{}-{}", self.full(), service.suffix),
                role: service.role,
            })
            .collect()
    }

    pub fn accounts(&self, definition: &Definition) -> Vec<AccountSpec> {
        let accounts = definition.accounts.iter().map(|account| AccountSpec {
            name: account.name.clone(),
            privilege: account.privilege,
            secret: format!("{}-account-{}", self.full(), account.name.replace('_', "-")),
        });
        accounts.collect()
    }
}

const ROLE_LABEL: &str = "kubeblocks.io/role";

/// Labels or annotations from the manifest, less those that routing and ownership rest on.
pub fn users_own(path: &str, written: &Option<Labels>, findings: &mut Findings) -> Labels {
    let mut entries = written.clone().unwrap_or_default();
    for (key, _) in entries.extract_if(.., |key, _| key.starts_with(labels::PREFIX) || key == ROLE_LABEL) {
        findings.refuse(format!("{path}[{key}]"), "Ballast sets this itself");
    }
    entries
}

fn pairs<const N: usize>(entries: [(&str, &str); N]) -> Labels {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn is_dns_label(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-')
}
