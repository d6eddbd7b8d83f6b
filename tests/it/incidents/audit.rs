//! The audit log of Kubernetes: how it comes in, and who may read it.
