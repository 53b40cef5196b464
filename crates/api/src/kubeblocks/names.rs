//! The names and labels that applications written against KubeBlocks depend on.

use ballast_model::{Definition, ServiceDefinition};

use super::{ClusterComponent, findings::Findings, release::Offer};
use crate::{
    AccountSpec, ComponentSpec, Naming, ServiceSpec,
    labels::{self, Labels},
    lowering::users::in_secret_name,
};

pub const FINALIZER: &str = "cluster.kubeblocks.io/finalizer";
const MAX_DNS_LABEL: usize = 63;
const HEADLESS: &str = "headless";
pub const CLAIM_TEMPLATE_LABEL: &str = "apps.kubeblocks.io/vct-name";
const SHARDING_LABEL: &str = "apps.kubeblocks.io/sharding-name";

pub struct Names<'a> {
    pub cluster: &'a str,
    pub component: &'a str,
}

impl Names<'_> {
    pub fn full(&self) -> String {
        format!("{}-{}", self.cluster, self.component)
    }

    /// The short name of one of this sharding's shards. Claims are found again by it, so it can never change.
    pub fn shard(&self, ordinal: u32) -> String {
        // Kubernetes' own for generated names: it spells no words.
        const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
        // It shares no factor with 27, so no two ordinals meet.
        const STRIDE: u64 = 7919;
        let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let code = u64::from(self.full().bytes().fold(0x811c_9dc5, fnv)) + u64::from(ordinal) * STRIDE;
        let characters = [27 * 27, 27, 1].map(|place| char::from(ALPHABET[(code / place % 27) as usize]));
        format!("{}-{}", self.component, String::from_iter(characters))
    }

    pub fn full_shard(&self, ordinal: u32) -> String {
        format!("{}-{}", self.cluster, self.shard(ordinal))
    }

    /// Adds what a shard has in common with the others of this sharding.
    pub fn mark_shard(&self, spec: &mut ComponentSpec) {
        spec.naming
            .labels
            .extend(pairs([(SHARDING_LABEL, self.component), (labels::SHARDING, &self.full())]));
        for account in &mut spec.accounts {
            account.shared_secret = Some(format!("{}-{}", self.full(), in_secret_name(&account.name)));
        }
        if let Some(tls) =
            spec.tls.as_mut().filter(|_| spec.shard.as_ref().is_some_and(|shard| shard.ordinal == 0))
        {
            tls.secrets.push(format!("{}-tls", self.full()));
        }
    }

    /// Services have the strictest rules and the longest names, so if theirs fit, all do.
    pub fn check(&self, path: &str, definition: &Definition, findings: &mut Findings) {
        const RULE: &str =
            "use lower-case letters, digits and '-', starting with a letter and not ending with '-'";
        for (field, name) in
            [("metadata.name".to_owned(), self.cluster), (format!("{path}.name"), self.component)]
        {
            if !is_spelled_as_label(name) {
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
        (definition, release): Offer,
        findings: &mut Findings,
    ) -> Naming {
        let [primary_role, secondary_role] = definition.role_names.clone();
        let mut labels = users_own(&format!("{path}.labels"), &written.labels, findings);
        let values = ["kubeblocks", self.cluster, &release.series, self.component];
        labels.extend(IDENTITY_LABELS.map(String::from).into_iter().zip(values.map(String::from)));
        Naming {
            labels,
            annotations: users_own(&format!("{path}.annotations"), &written.annotations, findings),
            pod_labels: pairs([
                ("apps.kubeblocks.io/service-version", &release.version.to_string()),
                ("apps.kubeblocks.io/release-phase", "stable"),
                ("workloads.kubeblocks.io/instance", &self.full()),
                ("workloads.kubeblocks.io/managed-by", "InstanceSet"),
            ]),
            pod_annotations: Labels::new(),
            has_bare_secrets: false,
            pod_name_label: "apps.kubeblocks.io/pod-name".into(),
            role_label: ROLE_LABEL.into(),
            primary_role,
            secondary_role,
            headless_service: format!("{}-{HEADLESS}", self.full()),
        }
    }

    pub fn services(&self, definition: &Definition) -> Vec<ServiceSpec> {
        let service = |it: &ServiceDefinition| ServiceSpec {
            name: format!("{}-{}", self.full(), it.suffix).trim_end_matches('-').to_owned(),
            role: it.role,
            ..ServiceSpec::default()
        };
        definition.services.iter().map(service).collect()
    }

    pub fn accounts(&self, definition: &Definition) -> Vec<AccountSpec> {
        let accounts = definition.accounts.iter();
        accounts
            .map(|it| {
                AccountSpec::new(&it.name, it.privilege, self.account_secret(&it.name.replace('_', "-")))
            })
            .collect()
    }

    pub fn account_secret(&self, account: &str) -> String {
        format!("{}-account-{account}", self.full())
    }

    pub fn tls_secret(&self) -> String {
        format!("{}-tls-certs", self.full())
    }

    /// Where applications written against `v1alpha1` find the administrator's password.
    pub fn connection_secret(&self) -> String {
        format!("{}-conn-credential", self.cluster)
    }
}

pub fn check_service_name(field: &str, name: &str, findings: &mut Findings) {
    if !is_dns_label(name) {
        let why = format!(
            "{name:?} cannot be a Service's name: use at most {MAX_DNS_LABEL} lower-case letters, digits and '-'"
        );
        findings.refuse(field, why);
    }
}

pub const SERIES_LABEL: &str = "app.kubernetes.io/component";
const ROLE_LABEL: &str = "kubeblocks.io/role";
const IDENTITY_LABELS: [&str; 4] =
    ["app.kubernetes.io/managed-by", labels::INSTANCE, SERIES_LABEL, "apps.kubeblocks.io/component-name"];

/// Labels or annotations from the manifest, less those that routing and ownership rest on.
pub fn users_own(path: &str, written: &Option<Labels>, findings: &mut Findings) -> Labels {
    let mut entries = written.clone().unwrap_or_default();
    for (key, _) in entries.extract_if(.., |key, _| key.starts_with(labels::PREFIX) || key == ROLE_LABEL) {
        findings.refuse(format!("{path}[{key}]"), "Ballast sets this itself");
    }
    if path.ends_with(".labels") {
        // Helm charts put these on everything.
        for (key, _) in entries.extract_if(.., |key, _| IDENTITY_LABELS.contains(&key.as_str())) {
            findings
                .ignore(format!("{path}[{key}]"), "applications select by it, so it keeps its usual value");
        }
        for (key, why) in entries.iter().filter_map(|(key, value)| Some((key, label_objection(value)?))) {
            findings.refuse(format!("{path}[{key}]"), why);
        }
    }
    entries
}

pub fn label_objection(value: &str) -> Option<String> {
    let is_valid = value.len() <= MAX_DNS_LABEL
        && value.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        && value.trim_matches(['-', '_', '.']) == value;
    (!is_valid).then(|| {
        format!(
            "{value:?} cannot be a label: use at most 63 letters and digits, with '-', '_' or '.' between"
        )
    })
}

fn pairs<const N: usize>(entries: [(&str, &str); N]) -> Labels {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_DNS_LABEL && is_spelled_as_label(name)
}

fn is_spelled_as_label(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-')
}
