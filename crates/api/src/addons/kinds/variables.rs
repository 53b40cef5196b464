//! The variables that an add-on declares, and where their values come from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMapKeySelector, SecretKeySelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Opaque;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub name: String,
    /// $(NAME) stands for an earlier variable.
    pub value: Option<String>,
    pub value_from: Option<Source>,
    /// A Go template over all variables, whose result replaces the value.
    pub expression: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    pub cluster_var_ref: Option<Reference>,
    pub component_var_ref: Option<Reference>,
    pub credential_var_ref: Option<Reference>,
    pub service_var_ref: Option<Reference>,
    pub resource_var_ref: Option<Reference>,
    pub tls_var_ref: Option<Reference>,
    pub secret_key_ref: Option<SecretKeySelector>,
    pub config_map_key_ref: Option<ConfigMapKeySelector>,
    pub service_ref_var_ref: Opaque,
    pub host_network_var_ref: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    /// Selects other components than the own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comp_def: Option<String>,
    /// Of the account or the Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiple_cluster_object_option: Option<Several>,
    /// The one fact that is asked for, such as `podFQDNs: Required`.
    #[serde(flatten)]
    pub facts: BTreeMap<String, Opaque>,
}

impl JsonSchema for Reference {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Reference".into()
    }

    /// Each source has facts of its own, and lowering names any that it lacks.
    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        crate::schema::whole_object(generator)
    }
}

/// What to make of several components' values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Several {
    /// individual or combined.
    pub strategy: String,
    pub combined_option: Option<Combination>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Combination {
    pub new_var_suffix: Option<String>,
    pub flatten_format: Option<Delimiters>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Delimiters {
    pub delimiter: Option<String>,
    pub key_value_delimiter: Option<String>,
}
