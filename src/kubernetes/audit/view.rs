//! The projection `kubernetes_audit`: one row an audit event.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::audited_source;
use super::request::Request;
use crate::error::Result;
use crate::log::erase::ERASED;
use crate::views::{Logged, Projection, Pruning, Statement, Table, key_part};

const NAME: &str = "kubernetes_audit";
const TABLES: [Table; 1] = [Table::new(NAME)];

pub struct AuditView;

#[derive(Serialize)]
struct Row<'a> {
    position: u64,
    time: DateTime<Utc>,
    received_at: DateTime<Utc>,
    code: Option<i32>,
    dry_run: bool,
    source: &'a str,
    username: String,
    groups: Vec<String>,
    impersonated_user: Option<String>,
    impersonated_groups: Option<Vec<String>>,
    source_ips: Vec<String>,
    user_agent: String,
    verb: String,
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
    request_uri: String,
    level: String,
    stage: String,
    audit_id: String,
}

impl Projection for AuditView {
    fn name(&self) -> &'static str {
        NAME
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let (mut statements, mut rows) = (Vec::new(), Vec::new());
        for at in events {
            let Some(source) = audited_source(at.batch, at.event) else { continue };
            match Request::read(at.event.payload.json()) {
                Ok(request) => rows.push(Row::of(at.batch.position, source, request)),
                // A path of the user's may have redacted its time.
                Err(error) => statements.push(Statement::left_out(*at, error.to_string())),
            }
        }
        statements.push(Statement::insert(NAME, rows)?);
        Ok(statements)
    }

    fn forget(&self, _: u64) -> Vec<String> {
        vec![format!("DELETE FROM annals.projected_{NAME} it USING {ERASED} WHERE it.position = erased.position")]
    }

    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        vec![format!("DELETE FROM annals.projected_{NAME} WHERE position <= {floor}")]
    }
}

impl<'a> Row<'a> {
    fn of(position: u64, source: &'a str, request: Request) -> Self {
        let (impersonated_user, impersonated_groups) =
            request.impersonated_user.map(|it| (it.username, it.groups)).unzip();
        Self {
            position,
            time: request.time,
            received_at: request.received_at,
            code: request.response_status.code,
            dry_run: request.is_dry_run,
            source,
            username: request.user.username,
            groups: request.user.groups,
            impersonated_user,
            impersonated_groups,
            source_ips: request.source_ips,
            user_agent: request.user_agent,
            verb: request.verb,
            api_group: request.object_ref.api_group,
            resource: request.object_ref.resource,
            subresource: request.object_ref.subresource,
            namespace: request.object_ref.namespace,
            name: key_part(&request.object_ref.name),
            request_uri: request.request_uri,
            level: request.level,
            stage: request.stage,
            audit_id: request.audit_id,
        }
    }
}
