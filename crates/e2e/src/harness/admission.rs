//! Admission policies on new pods, as a platform or a service mesh would have.

use anyhow::Result;
use serde_json::{Value, json};

use super::Site;

impl Site {
    /// Each new pod in `namespaces` that meets `condition` gets `spec`, which is in CEL.
    pub async fn mutate_pods(&self, namespaces: &[&str], condition: &str, spec: &str) -> Result<()> {
        let expression = format!("Object{{spec: Object.spec{{{spec}}}}}");
        let policy = json!({
            "matchConditions": [{"name": "wanted", "expression": condition}],
            "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
            "reinvocationPolicy": "Never",
        });
        self.admit(namespaces, "Mutating", "v1beta1", policy, json!({})).await
    }

    /// Puts `item`, which is in CEL, first in a list in each new pod's spec.
    pub async fn add_to_pods(&self, list: &str, item: &str) -> Result<()> {
        // In two steps, because the API server cannot take a list of objects as a patch's value.
        let mutations = [
            format!(
                "has(object.spec.{list}) ? [] : [JSONPatch{{op: 'add', path: '/spec/{list}', value: []}}]"
            ),
            format!("[JSONPatch{{op: 'add', path: '/spec/{list}/0', value: {item}}}]"),
        ]
        .join(") + (");
        let patch = json!({"expression": format!("({mutations})")});
        let policy = json!({"mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}], "reinvocationPolicy": "Never"});
        self.admit(&[&self.namespace], "Mutating", "v1beta1", policy, json!({})).await
    }

    pub async fn require_of_pods(&self, namespaces: &[&str], expression: &str, message: &str) -> Result<()> {
        let policy = json!({"validations": [{"expression": expression, "message": message}]});
        self.admit(namespaces, "Validating", "v1", policy, json!({"validationActions": ["Deny"]})).await
    }

    /// Keeps a pod from being made, until the stranger that has its name is deleted.
    pub async fn take_pod_name(&self, name: &str) -> Result<()> {
        let container = json!({"name": "main", "image": "none", "securityContext": Self::restricted()});
        let spec = json!({"schedulerName": "nobody", "containers": [container]});
        let stranger = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        self.apply(&stranger.to_string()).await.map(drop)
    }

    /// What admission would make of a new pod. A policy takes a moment to apply.
    pub async fn trial_pod(&self, jsonpath: &str) -> Result<String> {
        let output = format!("jsonpath={jsonpath}");
        self.kubectl(&["run", "trial", "--image=none", "--dry-run=server", "-o", &output, RESTRICTED]).await
    }

    async fn admit(
        &self,
        namespaces: &[&str],
        kind: &str,
        version: &str,
        mut policy: Value,
        mut binding: Value,
    ) -> Result<()> {
        let namespaces =
            json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        policy["failurePolicy"] = "Fail".into();
        policy["matchConstraints"] = json!({
            "namespaceSelector": {"matchExpressions": [namespaces]},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        });
        binding["policyName"] = self.namespace.as_str().into();
        for (suffix, spec) in [("", policy), ("Binding", binding)] {
            let object = json!({
                "apiVersion": format!("admissionregistration.k8s.io/{version}"),
                "kind": format!("{kind}AdmissionPolicy{suffix}"),
                "metadata": self.cluster_wide(), "spec": spec,
            });
            self.apply(&object.to_string()).await?;
        }
        Ok(())
    }
}

const RESTRICTED: &str = r#"--overrides={"spec": {
    "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [{"name": "trial", "image": "none",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}}"#;
