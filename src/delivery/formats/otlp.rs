//! OpenTelemetry's logs over HTTP, in protobuf. The messages have only the fields that annals writes or reads.

use prost::Message;

use super::{Answer, Context, Item, Verdict, unix_nanos};
use crate::api::timeline::Tone;
use crate::delivery::body::Body;
use crate::error::Result;

#[derive(Message)]
struct ExportLogsServiceRequest {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, repeated, tag = "2")]
    log_records: Vec<LogRecord>,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    severity_number: i32,
    #[prost(string, tag = "3")]
    severity_text: String,
    #[prost(message, required, tag = "5")]
    body: AnyValue,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    event_name: String,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

/// Exactly one is set.
#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
    #[prost(int64, optional, tag = "3")]
    int_value: Option<i64>,
}

#[derive(Message)]
struct ExportLogsServiceResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

pub fn body(context: Context<'_>, items: &[Item<'_>]) -> Result<Body> {
    let log_records = items.iter().map(|item| record(context, *item)).collect::<Result<_>>()?;
    let attributes = vec![text("service.name", "annals"), text("service.instance.id", &context.log_id.to_string())];
    let logs = ResourceLogs { resource: Resource { attributes }, scope_logs: vec![ScopeLogs { log_records }] };
    Ok(Body::new("application/x-protobuf", ExportLogsServiceRequest { resource_logs: vec![logs] }.encode_to_vec()))
}

fn record(context: Context<'_>, item @ Item { batch, event, .. }: Item<'_>) -> Result<LogRecord> {
    let words = context.families.words(event);
    let (severity_number, severity_text) = match words.tone {
        Tone::Plain | Tone::Good => (9, "INFO"),
        Tone::Warning | Tone::Gap => (13, "WARN"),
        Tone::Bad => (17, "ERROR"),
    };
    let texts = [
        ("log.record.uid", &*item.id()?),
        ("annals.source", &batch.source),
        ("annals.actor", &batch.actor),
        ("annals.topic", &event.topic),
        ("annals.type", &event.kind),
        ("annals.key", &event.key),
        ("annals.namespace", &event.namespace),
        ("annals.payload", event.payload.as_str()),
    ]
    .map(|(key, value)| (!value.is_empty()).then(|| text(key, value)));
    let numbers = [("annals.position", batch.position), ("annals.index", batch.index)].map(|(key, value)| KeyValue {
        key: key.to_owned(),
        value: AnyValue { string_value: None, int_value: Some(value.cast_signed()) },
    });
    Ok(LogRecord {
        time_unix_nano: unix_nanos(batch.time),
        observed_time_unix_nano: unix_nanos(batch.recorded_at),
        severity_number,
        severity_text: severity_text.to_owned(),
        body: AnyValue { string_value: Some(words.to_string()), int_value: None },
        attributes: texts.into_iter().flatten().chain(numbers).collect(),
        event_name: item.name(),
    })
}

fn text(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.to_owned(), value: AnyValue { string_value: Some(value.to_owned()), int_value: None } }
}

pub fn judge(answer: &Answer) -> Verdict {
    let reason = || Status::decode(&*answer.body).map_or_else(|_| answer.text(), |status| status.message);
    match answer.status.as_u16() {
        200..300 => match ExportLogsServiceResponse::decode(&*answer.body).ok().and_then(|it| it.partial_success) {
            Some(PartialSuccess { rejected_log_records: count @ 1.., error_message }) => {
                Verdict::Rejected(count.try_into().ok(), error_message)
            }
            _ => Verdict::Taken,
        },
        429 | 502..=504 => Verdict::Retry(reason()),
        400 | 500.. => Verdict::Rejected(None, reason()),
        _ => Verdict::Hold(reason()),
    }
}
