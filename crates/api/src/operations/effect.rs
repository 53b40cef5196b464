//! The edit of a cluster that a request stands for. Each dialect spells it in its own fields.

use std::collections::BTreeMap;

use ballast_model::{Blocker, Code};

use super::{OpsRequestSpec, OpsType, Subject};
use crate::{
    AnyCluster, Blueprint, Catalogue, Existing, Lowered, kubeblocks, lowering::findings::Findings, zalando,
};

/// A cluster before a request.
pub struct RequestTarget<'a> {
    pub cluster: &'a AnyCluster,
    pub lowered: &'a Lowered,
    /// What runs, even if the spec is refused.
    pub blueprint: &'a Blueprint,
    pub catalogue: &'a Catalogue,
    pub existing: &'a BTreeMap<String, Existing>,
}

pub struct RequestEffect<'a> {
    pub subjects: Vec<Subject<'a>>,
    /// The cluster as the request wants it.
    pub edited: AnyCluster,
    pub lowered: Lowered,
}

impl<'a> RequestTarget<'a> {
    /// Fails with what is wrong with the request, and with what it would make wrong with the cluster.
    pub fn effect(&self, request: &OpsRequestSpec) -> Result<RequestEffect<'a>, Vec<Blocker>> {
        let subjects = Subject::all(request, self.blueprint).map_err(|refusal| vec![refusal])?;
        let (mut edited, mut findings) = (self.cluster.clone(), Findings::default());
        for subject in &subjects {
            if request.type_ == OpsType::Switchover {
                self.check_switchover(subject, &mut findings);
            }
            match &mut edited {
                AnyCluster::KubeBlocks(it) => {
                    kubeblocks::edit(it, request, subject, self.catalogue, &mut findings)
                }
                AnyCluster::Zalando(it) => zalando::edit(
                    it,
                    request,
                    subject,
                    self.catalogue,
                    self.existing.get(subject.name),
                    &mut findings,
                ),
            }
        }
        if findings.has_refusal() {
            return Err(findings.into_blockers());
        }
        let lowered = edited.lower(self.catalogue, self.existing);
        let of_request =
            |it| Blocker::new(Code::InvalidSpec, request.payload().0, format!("in the cluster, {it}"));
        let refusals: Vec<Blocker> = lowered.refusals_beyond(self.lowered).map(of_request).collect();
        if refusals.is_empty() { Ok(RequestEffect { subjects, edited, lowered }) } else { Err(refusals) }
    }

    fn check_switchover(&self, Subject { path, name, spec, .. }: &Subject, findings: &mut Findings) {
        if !spec.has_roles(self.catalogue) {
            findings
                .refuse(path, format!("the members of {name} have no roles, so there is none to hand over"));
        } else if self.catalogue.definition_of(spec).is_some_and(|it| !it.replication.can_switch_over()) {
            let why = "cannot be told whom to elect; to have an election, delete the leader's pod";
            findings.refuse(path, format!("{} {why}", spec.definition));
        }
    }
}
