//! The topics and types that Nomad uses. Both sets are open: any other text works as well.

macro_rules! names {
    ($($constant:ident = $text:literal,)*) => {
        $(#[doc = concat!("`", $text, "`")] pub const $constant: &str = $text;)*
    };
}

/// Values of [`Event::topic`](crate::Event::topic).
pub mod topics {
    names! {
        ACL_AUTH_METHOD = "ACLAuthMethod",
        ACL_BINDING_RULE = "ACLBindingRule",
        ACL_POLICY = "ACLPolicy",
        ACL_ROLE = "ACLRole",
        ACL_TOKEN = "ACLToken",
        ALLOCATION = "Allocation",
        CSI_PLUGIN = "CSIPlugin",
        CSI_VOLUME = "CSIVolume",
        DEPLOYMENT = "Deployment",
        EVALUATION = "Evaluation",
        HOST_VOLUME = "HostVolume",
        JOB = "Job",
        NODE = "Node",
        NODE_POOL = "NodePool",
        OPERATOR = "Operator",
        SERVICE = "Service",
        VARIABLE = "Variable",
    }
}

/// Values of [`Event::kind`](crate::Event::kind).
pub mod types {
    names! {
        ACL_AUTH_METHOD_DELETED = "ACLAuthMethodDeleted",
        ACL_AUTH_METHOD_UPSERTED = "ACLAuthMethodUpserted",
        ACL_BINDING_RULE_DELETED = "ACLBindingRuleDeleted",
        ACL_BINDING_RULE_UPSERTED = "ACLBindingRuleUpserted",
        ACL_POLICY_DELETED = "ACLPolicyDeleted",
        ACL_POLICY_UPSERTED = "ACLPolicyUpserted",
        ACL_ROLE_DELETED = "ACLRoleDeleted",
        ACL_ROLE_UPSERTED = "ACLRoleUpserted",
        ACL_TOKEN_DELETED = "ACLTokenDeleted",
        ACL_TOKEN_UPSERTED = "ACLTokenUpserted",
        ALLOCATION_CREATED = "AllocationCreated",
        ALLOCATION_UPDATED = "AllocationUpdated",
        ALLOCATION_UPDATE_DESIRED_STATUS = "AllocationUpdateDesiredStatus",
        CSI_VOLUME_CLAIM = "CSIVolumeClaim",
        CSI_VOLUME_DEREGISTERED = "CSIVolumeDeregistered",
        CSI_VOLUME_REGISTERED = "CSIVolumeRegistered",
        DEPLOYMENT_ALLOC_HEALTH = "DeploymentAllocHealth",
        DEPLOYMENT_PROMOTION = "DeploymentPromotion",
        DEPLOYMENT_STATUS_UPDATE = "DeploymentStatusUpdate",
        EVALUATION_UPDATED = "EvaluationUpdated",
        HOST_VOLUME_DELETED = "HostVolumeDeleted",
        HOST_VOLUME_REGISTERED = "HostVolumeRegistered",
        JOB_BATCH_DEREGISTERED = "JobBatchDeregistered",
        JOB_DEREGISTERED = "JobDeregistered",
        JOB_REGISTERED = "JobRegistered",
        NODE_DEREGISTRATION = "NodeDeregistration",
        NODE_DRAIN = "NodeDrain",
        NODE_ELIGIBILITY = "NodeEligibility",
        NODE_POOL_DELETED = "NodePoolDeleted",
        NODE_POOL_UPSERTED = "NodePoolUpserted",
        NODE_REGISTRATION = "NodeRegistration",
        NODE_STREAM_EVENT = "NodeStreamEvent",
        PLAN_RESULT = "PlanResult",
        SERVICE_DEREGISTRATION = "ServiceDeregistration",
        SERVICE_REGISTRATION = "ServiceRegistration",
        VARIABLE_UPDATED = "VariableUpdated",
    }
}
