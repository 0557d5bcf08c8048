//! Whose a task is: one caller's, at one agent.

use crate::util::digest::hex_digest;

/// Starts the label of every named agent. It sorts after the hex digits that start other labels.
const NAMED: char = '~';

/// What the labels of one agent's owners start with. It is empty for an agent without a name.
#[derive(Clone, Default)]
pub(in crate::server) struct AgentLabel(String);

impl AgentLabel {
    pub(in crate::server) fn named(name: &str) -> Self {
        Self(format!("{NAMED}{}.", &hex_digest(&[name])[..32]))
    }

    pub(in crate::server) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a task with this owner is the agent's. A label that names no agent belongs to every agent.
    pub(in crate::server) fn covers(&self, owner: &str) -> bool {
        owner.starts_with(&self.0) || !owner.starts_with(NAMED)
    }
}

/// An agent and one of its callers. Tasks saved through a `RedisTaskStore` alone have the default owner.
#[derive(Clone, Default)]
pub(in crate::server) struct Owner {
    pub agent: AgentLabel,
    /// A digest of the caller and the tenant; empty if nobody is ever identified and there is no tenant.
    pub caller: String,
}

impl Owner {
    /// What is stored with the tasks that this owner starts or continues.
    pub(in crate::server) fn label(&self) -> String {
        [self.agent.as_str(), &self.caller].concat()
    }

    /// Every label of this owner's tasks. Those of format 1 and of a bare store name no agent.
    pub(in crate::server) fn labels(&self) -> Vec<String> {
        let mut labels = vec![self.label(), self.caller.clone()];
        labels.dedup();
        labels
    }

    pub(in crate::server) fn has_label(&self, label: &str) -> bool {
        label.strip_prefix(self.agent.as_str()).unwrap_or(label) == self.caller
    }

    /// Whether a task with this label closes its context to this owner, who has no task there. It does
    /// if it is of the same agent, or names a caller but no agent.
    pub(super) fn is_kept_out_by(&self, label: &str) -> bool {
        match (label.starts_with(NAMED), self.agent.as_str()) {
            (has_agent, "") => !has_agent,
            (true, agent) => label.starts_with(agent),
            (false, _) => !label.is_empty(),
        }
    }
}

/// Stands for a context id in an index, which holds none of the callers' own text.
pub(super) fn context_label(context_id: &str) -> String {
    hex_digest(&[context_id])[..32].to_owned()
}
