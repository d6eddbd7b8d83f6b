//! Other people's programs against annals. `make test-peers` installs them and runs these.

pub mod acting;
mod agent;
mod alertmanager;
mod audit;
pub mod chart;
pub mod control_plane;
mod incidents;
mod kanister;
mod kubeconfigs;
mod kubectl;
mod kubernetes;
mod kubernetes_oracle;
mod nomad;
mod nomad_cli;
mod page;
mod past;
mod pgbouncer;
mod python;
mod s3;
mod schemathesis;
mod webhooks;
