//! Reads frames from text: one frame, an array of them, or one after another with any white space
//! between. The server gives the [`Parser`] a body in pieces, and `import` a file.

mod fields;
mod unknown;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::fields::{Fault, Object, Tally};
use self::unknown::UnknownKeys;
use super::cloud;
use super::frame::Frame;
use crate::error::{Error, Result, excerpt};
use crate::json::payload::Payload;

/// Fields that tell others' JSON from a frame: those of a CloudEvent, and of Kubernetes's objects, lists and audit events,
/// and of a line of a watch or of eventrouter.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForeignFields {
    api_version: Option<IgnoredAny>,
    metadata: Option<IgnoredAny>,
    items: Option<IgnoredAny>,
    object: Option<IgnoredAny>,
    verb: Option<IgnoredAny>,
    event: Option<IgnoredAny>,
    #[serde(rename = "auditID")]
    audit_id: Option<IgnoredAny>,
    /// With one of these three it is an event or a frame, to which such a field was added.
    topic: Option<IgnoredAny>,
    #[serde(rename = "Topic")]
    capital_topic: Option<IgnoredAny>,
    #[serde(rename = "Events")]
    events: Option<IgnoredAny>,
    specversion: Option<IgnoredAny>,
    /// A CloudEvent may have an extension `topic`, so there it is the payload that marks an event.
    payload: Option<IgnoredAny>,
    #[serde(rename = "Payload")]
    capital_payload: Option<IgnoredAny>,
}

impl ForeignFields {
    fn are_a_cloud_events(&self) -> bool {
        self.specversion.is_some() && self.payload.or(self.capital_payload).or(self.events).is_none()
    }

    fn are_kubernetes(&self) -> bool {
        let any = self.api_version.or(self.metadata).or(self.items).or(self.object).or(self.verb.and(self.event));
        any.or(self.audit_id).is_some() && self.topic.or(self.capital_topic).or(self.events).is_none()
    }
}

/// Reads the whole body of an append.
pub fn parse_body(mut body: &[u8]) -> Result<Vec<Frame>> {
    BodyParser::default().take(&mut body, true)
}

/// Reads the body of an append as it arrives.
#[derive(Default)]
pub struct BodyParser {
    parser: Parser,
    tally: Tally,
}

impl BodyParser {
    /// For a body that says it holds CloudEvents.
    pub fn of_cloud_events() -> Self {
        Self { parser: Parser { reads: Reads::CloudEvents, ..Parser::default() }, ..Self::default() }
    }

    /// Takes the whole frames off the front of `input`. The rest must start the input of the next call.
    pub fn take(&mut self, input: &mut &[u8], is_last: bool) -> Result<Vec<Frame>> {
        let mut frames = Vec::new();
        loop {
            let (error, line) = match self.parser.next(input)? {
                Parsed::Frame(frame) => {
                    let counted = frame.events.iter().try_for_each(|event| self.tally.add(event));
                    counted.map_err(|error| error.at_line(frame.line))?;
                    frames.push(frame);
                    continue;
                }
                Parsed::Foreign { line, .. } => {
                    let advice = "give a capture to `annals import`, or a manifest to `annals apply`";
                    (Error::invalid(format!("this is Kubernetes's JSON, and no frame: {advice}")), line)
                }
                Parsed::Incomplete if is_last => {
                    (Error::invalid("the JSON that starts here is cut short"), self.parser.line())
                }
                Parsed::Text if is_last => (not_a_frame(input), self.parser.line()),
                Parsed::Empty | Parsed::Incomplete | Parsed::Text => return Ok(frames),
            };
            return Err(error.at_line(line));
        }
    }

    /// See [`Parser::take_warnings`].
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.parser.take_warnings()
    }
}

/// The error for [`Parsed::Text`].
pub fn not_a_frame(input: &[u8]) -> Error {
    let line = input.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let text = String::from_utf8_lossy(&line[..line.len().min(256)]);
    Error::invalid(format!("expected a frame or an event as a JSON object, found {}", excerpt(text.trim_end())))
}

/// What stands at the start of the input.
#[derive(Debug)]
pub enum Parsed {
    Frame(Frame),
    /// One of Kubernetes's objects, lists or lines of a watch, or else a record.
    Foreign {
        json: Payload,
        line: u64,
    },
    /// Nothing more, and nothing is left open.
    Empty,
    /// The start of a frame, or an open array.
    Incomplete,
    /// Something that is no frame.
    Text,
}

#[derive(Default)]
pub struct Parser {
    newlines: u64,
    place: Place,
    unknown: UnknownKeys,
    reads: Reads,
}

/// What each JSON object is taken for.
#[derive(Clone, Copy, Default)]
enum Reads {
    /// What its fields say.
    #[default]
    Any,
    CloudEvents,
    Records,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Top,
    /// In an array, after `[` or a comma.
    BeforeElement,
    AfterElement,
}

impl Parser {
    /// A parser for files. It leaves out the keys that log shippers add to events, which an append must not have.
    pub fn for_import() -> Self {
        let mut parser = Self::default();
        parser.unknown.allowed_in_events = true;
        parser
    }

    /// Says which keys were left out since the last call. Each key is named once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.unknown.take_warnings()
    }

    /// The line on which the remaining input starts.
    pub fn line(&self) -> u64 {
        self.newlines + 1
    }

    /// Takes the next frame off the front of `input`, passing over heartbeats. Whatever is not
    /// taken must start the input of the next call.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Parsed> {
        loop {
            let (length, place) = match (*input, self.place) {
                ([], Place::Top) => return Ok(Parsed::Empty),
                ([] | [0xef] | [0xef, 0xbb], _) => return Ok(Parsed::Incomplete),
                ([b' ' | b'\t' | b'\r' | b'\n', ..], place) => (1, place),
                // Files that were joined have a byte order mark at each seam.
                ([0xef, 0xbb, 0xbf, ..], Place::Top) => (3, Place::Top),
                ([b'[', ..], Place::Top) | ([b',', ..], Place::AfterElement) => (1, Place::BeforeElement),
                ([b']', ..], Place::BeforeElement | Place::AfterElement) => (1, Place::Top),
                ([b'{', ..], Place::Top | Place::BeforeElement) => match self.object(input)? {
                    Some(parsed) => return Ok(parsed),
                    None => continue,
                },
                (_, Place::AfterElement) => {
                    return Err(Error::invalid("expected ',' or ']' after a frame of the array").at_line(self.line()));
                }
                _ => return Ok(Parsed::Text),
            };
            self.skip(input, length);
            self.place = place;
        }
    }

    /// Drops bytes from the front of `input`.
    pub fn skip(&mut self, input: &mut &[u8], length: usize) {
        self.newlines += newlines(&input[..length]);
        *input = &input[length..];
    }

    /// A parser for an application's own JSON objects, each of which comes as [`Parsed::Foreign`].
    pub fn for_records() -> Self {
        Self { reads: Reads::Records, ..Self::default() }
    }

    /// Returns `None` for a heartbeat.
    fn object(&mut self, input: &mut &[u8]) -> Result<Option<Parsed>> {
        let (start, line) = (*input, self.line());
        let cloud_event = |json: Option<Payload>| {
            let frame = json.map(cloud::frame).transpose().map_err(|error| error.at_line(line))?;
            Ok(Some(frame.map_or(Parsed::Incomplete, |frame| Parsed::Frame(Frame { line: Some(line), ..frame }))))
        };
        match self.reads {
            Reads::Any => {}
            Reads::CloudEvents => return cloud_event(self.take(input)?),
            Reads::Records => {
                return Ok(Some(self.take(input)?.map_or(Parsed::Incomplete, |json| Parsed::Foreign { json, line })));
            }
        }
        // Nomad's names have capitals, so its frames are read only once.
        if matches!(start[1..].trim_ascii_start(), [b'"', b'a'..=b'z' | b'@' | b'_', ..]) {
            let mut ahead = Self { newlines: self.newlines, ..Self::default() };
            let Some(fields) = ahead.take::<ForeignFields>(&mut { start })? else {
                return Ok(Some(Parsed::Incomplete));
            };
            if fields.are_a_cloud_events() {
                return cloud_event(self.take(input)?);
            }
            // Any user of a cluster can put a deep patch into its audit log, whose reader truncates it.
            if fields.are_kubernetes() && fields.audit_id.is_some() {
                let json = self.take::<&RawValue>(input)?.map(|raw| Payload::of_any_depth(raw.get())).transpose()?;
                return Ok(json.map(|json| Parsed::Foreign { json, line }));
            }
            if fields.are_kubernetes() {
                return Ok(self.take(input)?.map(|json| Parsed::Foreign { json, line }));
            }
        }
        let Some(object) = self.take::<Object<'_>>(input)? else { return Ok(Some(Parsed::Incomplete)) };
        let frame = object.into_frame(&mut self.unknown).map_err(|Fault { error, near }| {
            let offset = near.map_or(0, |text| text.as_ptr().addr() - start.as_ptr().addr());
            error.at_line(line + newlines(&start[..offset]))
        })?;
        self.unknown.end_object(line);
        Ok(frame.map(|frame| Parsed::Frame(Frame { line: Some(line), ..frame })))
    }

    /// Takes one JSON object, or nothing if it is incomplete.
    fn take<'a, T: Deserialize<'a>>(&mut self, input: &mut &'a [u8]) -> Result<Option<T>> {
        // Input that is cut inside a number, or cut and then given a newline, should count as
        // incomplete rather than invalid. No whole object ends in these.
        let end = input.iter().rposition(|byte| !b"-+.eE\r\n".contains(byte)).map_or(0, |last| last + 1);
        let mut objects = serde_json::Deserializer::from_slice(&input[..end]).into_iter();
        let object = match objects.next() {
            Some(Ok(object)) => object,
            Some(Err(error)) if !error.is_eof() => return Err(self.syntax_error(&error)),
            _ => return Ok(None),
        };
        self.skip(input, objects.byte_offset());
        if self.place == Place::BeforeElement {
            self.place = Place::AfterElement;
        }
        Ok(Some(object))
    }

    fn syntax_error(&self, error: &serde_json::Error) -> Error {
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        // A raw newline in a string can be reported at column 0 of the line after.
        let line = self.newlines + error.line().saturating_sub(usize::from(error.column() == 0)).max(1) as u64;
        let error = match cause {
            _ if error.is_data() => Error::invalid(cause),
            "invalid unicode code point" => Error::invalid("the text is not valid UTF-8"),
            _ if cause.starts_with("control character") => {
                Error::invalid("invalid JSON: a string is not closed, or holds a raw control character")
            }
            _ => Error::invalid(format!("invalid JSON: {cause} at column {}", error.column())),
        };
        error.at_line(line)
    }
}

fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: &str = r#"{"Index":7,"Events":[{"Topic":"Job","Key":"é","Payload":{"a":[1.5,true,null,-2e3]}}]}"#;

    #[test]
    fn every_layout_gives_the_same_frames() {
        let frames = |text: &str| -> Vec<_> {
            parse_body(text.as_bytes()).unwrap().into_iter().map(|frame| Frame { line: None, ..frame }).collect()
        };
        let expected = frames(&format!("{FRAME}\n{FRAME}\n"));
        assert_eq!(expected.len(), 2);
        for text in [
            format!("{FRAME}{FRAME}"),
            format!("[ {FRAME},\n{{}}, {FRAME} ]"),
            format!("[{FRAME}]\n[]\n[{FRAME}]"),
            format!("\u{feff}{{}}\r\n\r\n{FRAME}\r\n\u{feff}{FRAME}"),
            format!("{{\"Position\":3,\"Hash\":\"00\"}}\n{FRAME}\n{FRAME}\n{{\"Position\":9,\"End\":\"head\"}}"),
            format!("{}\n{}", FRAME.replace(',', " ,\n "), FRAME.to_lowercase().replace("job", "Job")),
        ] {
            assert_eq!(frames(&text), expected, "{text}");
        }
    }

    #[test]
    fn input_cut_anywhere_is_incomplete_rather_than_wrong() {
        let text = format!("[{FRAME},\n{FRAME}]");
        for cut in 1..text.len() {
            let (mut parser, mut input) = (Parser::default(), &text.as_bytes()[..cut]);
            let last = std::iter::repeat_with(|| parser.next(&mut input))
                .find(|parsed| !matches!(parsed, Ok(Parsed::Frame(_))));
            assert!(matches!(last, Some(Ok(Parsed::Incomplete))), "cut at {cut}: {last:?}");
        }
    }

    #[test]
    fn an_object_of_kubernetes_may_start_with_any_field() {
        for text in
            [r#"{ "action": "Binding", "apiVersion": "v1", "type": "Normal" }"#, r#"{"type":"ADDED","object":{}}"#]
        {
            let parsed = |text: &str| Parser::default().next(&mut text.as_bytes());
            assert!(matches!(parsed(text), Ok(Parsed::Foreign { .. })), "{text}");
            assert!(matches!(parsed(&text[..text.len() - 1]), Ok(Parsed::Incomplete)), "{text}");
        }
    }

    #[test]
    fn errors_name_the_line_inside_a_frame() {
        let error = |text: &[u8]| parse_body(text).unwrap_err().to_string();
        assert_eq!(
            error(b"{}\n{\"Events\": [\n{\"Topic\":\"a\"},\n{\"Topic\":\"a\",\n\"Key\":7}]}"),
            "line 5: Events[1].Key: must be a string, not 7"
        );
        assert_eq!(
            error(b"{}\n{\"Topic\":\"a\n{}"),
            "line 2: invalid JSON: a string is not closed, or holds a raw control character"
        );
        assert_eq!(error(b"\n{\"Topic\":\"caf\xe9\"}"), "line 2: the text is not valid UTF-8");
    }
}
