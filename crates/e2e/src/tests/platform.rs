//! A platform that, like OpenShift, picks every pod's user and refuses pods that name their own.

use anyhow::{Result, ensure};
use ballast_lab::NAMESPACE;
use serde_json::{Value, json};

use crate::harness::{Manifest, Site, Writer, eventually};

const UID: u32 = 1_000_680_000;

pub async fn picks_the_user(site: Site) -> Result<()> {
    let assign = format!(
        "Object{{spec: Object.spec{{securityContext: Object.spec.securityContext{{runAsUser: {UID}, runAsGroup: 0, fsGroup: {UID}}}}}}}"
    );
    let mutation = json!({
        "matchConditions": [{"name": "unset", "expression": "!has(object.spec.securityContext.runAsUser)"}],
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": assign}}],
        "reinvocationPolicy": "Never",
    });
    admit(&site, "Mutating", "v1beta1", mutation, json!({})).await?;
    let only_ours = format!(
        "object.spec.securityContext.runAsUser == {UID} && \
         (object.spec.containers + object.spec.?initContainers.orValue([])).all(c, !has(c.securityContext.runAsUser))"
    );
    let validation =
        json!({"validations": [{"expression": only_ours, "message": "the platform picks the user"}]});
    admit(&site, "Validating", "v1", validation, json!({"validationActions": ["Deny"]})).await?;

    eventually("the policies to apply", async || {
        let trial = [
            "run",
            "trial",
            "--image=none",
            "--dry-run=server",
            "-o",
            "jsonpath={.spec.securityContext.runAsUser}",
            RESTRICTED,
        ];
        let user = site.kubectl(&trial).await?;
        ensure!(user.parse::<f64>() == Ok(UID.into()), "the user is {user:?}");
        Ok(())
    })
    .await?;

    site.reinstall(&["platformPicksUser=true"]).await?;
    let users = site
        .kubectl(&["-n", NAMESPACE, "get", "pods", "-o", "jsonpath={..securityContext.runAsUser}"])
        .await?;
    ensure!(users.contains(&UID.to_string()), "the operator runs as {users}");
    let db = site.create(&Manifest::postgresql(2)).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    let primary = db.primary().await?;
    let identity = site
        .kubectl(&[
            "exec",
            &primary,
            "-c",
            "postgresql",
            "--",
            "grep",
            "-E",
            "^(Uid|CapEff)",
            "/proc/1/status",
        ])
        .await?;
    ensure!(identity.contains(&UID.to_string()) && identity.contains("0000000000000000"), "{identity}");
    // The volume is mounted again, and its permissions with it.
    site.kubectl(&["delete", "pod", &primary]).await?;
    writer.verify(&db).await
}

const RESTRICTED: &str = r#"--overrides={"spec": {
    "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [{"name": "trial", "image": "none",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}}"#;

/// A policy on new pods, in the test's namespace and in Ballast's.
async fn admit(site: &Site, kind: &str, version: &str, mut policy: Value, mut binding: Value) -> Result<()> {
    let namespaces = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [site.namespace, NAMESPACE]});
    policy["failurePolicy"] = "Fail".into();
    policy["matchConstraints"] = json!({
        "namespaceSelector": {"matchExpressions": [namespaces]},
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    binding["policyName"] = site.namespace.as_str().into();
    for (suffix, spec) in [("", policy), ("Binding", binding)] {
        let (api_version, kind) =
            (format!("admissionregistration.k8s.io/{version}"), format!("{kind}AdmissionPolicy{suffix}"));
        site.apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": site.cluster_wide(), "spec": spec})
                .to_string(),
        )
        .await?;
    }
    Ok(())
}
