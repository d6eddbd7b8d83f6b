//! An OpenAPI document as facts: each route's parameters, body and answers, down to every field.
//!
//! References are followed, so the names of schemas do not matter. Nor do descriptions, examples, tags, the ids of
//! operations, bounds and patterns. A change of those shows in the snapshot that `http.rs` keeps.

use serde_json::{Value, json};

use super::interface::{Facts, assert_breaks};

/// Where a schema is used.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// A parameter or a header, which can be absent but never null.
    Text,
    Request,
    Response,
}

pub fn facts(document: &Value) -> Facts {
    let mut walk = Walk { document, facts: Facts::default(), open: Vec::new() };
    for (path, item) in entries(&document["paths"]) {
        for (method, operation) in entries(item).filter(|(_, it)| it.get("responses").is_some()) {
            walk.operation(&format!("{} {path}", method.to_uppercase()), item, operation);
        }
    }
    for (name, it) in entries(&document["components"]["securitySchemes"]) {
        walk.facts.add(&format!("security {name}"), format!("is {} {}", it["type"], it["scheme"]));
    }
    walk.facts
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A text, or those of an array, sorted.
fn names(value: &Value) -> Vec<&str> {
    let mut names: Vec<_> = items(value).chain([value]).filter_map(Value::as_str).collect();
    names.sort_unstable();
    names
}

struct Walk<'a> {
    document: &'a Value,
    facts: Facts,
    /// The schemas that are being described, so that one which holds itself comes to an end.
    open: Vec<&'a Value>,
}

impl<'a> Walk<'a> {
    fn resolve(&self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |reference| self.resolve(self.document.pointer(&reference[1..]).unwrap()))
    }

    fn operation(&mut self, route: &str, item: &'a Value, operation: &'a Value) {
        self.facts.add(route, "is a route");
        for parameter in items(&item["parameters"]).chain(items(&operation["parameters"])) {
            let parameter = self.resolve(parameter);
            let name = format!("{} {}", parameter["in"].as_str().unwrap(), parameter["name"].as_str().unwrap());
            if parameter["required"] == true {
                self.facts.add(route, format!("requires {name}"));
            }
            self.schema(&format!("{route} {name}"), &parameter["schema"], Place::Text, false);
        }
        let body = self.resolve(&operation["requestBody"]);
        if body["required"] == true {
            self.facts.add(route, "requires a body");
        }
        self.content(&format!("{route} body"), body, Place::Request);
        for (status, response) in entries(&operation["responses"]) {
            let (subject, response) = (format!("{route} {status}"), self.resolve(response));
            self.facts.add(&subject, "is an answer");
            self.content(&subject, response, Place::Response);
            for (name, header) in entries(&response["headers"]) {
                self.schema(&format!("{subject} header {name}"), &self.resolve(header)["schema"], Place::Text, false);
            }
        }
    }

    fn content(&mut self, subject: &str, holder: &'a Value, place: Place) {
        for (media_type, content) in entries(&holder["content"]) {
            self.schema(&format!("{subject} {media_type} $"), &content["schema"], place, false);
        }
    }

    fn schema(&mut self, subject: &str, schema: &'a Value, place: Place, is_nullable: bool) {
        if let Some(default) = schema.get("default") {
            self.facts.add(subject, format!("has the default {default}"));
        }
        let schema = self.resolve(schema);
        if self.open.iter().any(|open| std::ptr::eq(*open, schema)) {
            return self.facts.add(subject, "is like what holds it");
        }
        self.open.push(schema);
        let choices = items(&schema["oneOf"]).chain(items(&schema["anyOf"]));
        let (nulls, choices): (Vec<_>, Vec<_>) = choices.partition(|choice| choice["type"] == "null");
        let is_nullable = is_nullable || !nulls.is_empty() || names(&schema["type"]).contains(&"null");
        for choice in &choices {
            let label = if choices.len() > 1 { self.label(choice) } else { String::new() };
            self.schema(&format!("{subject}{label}"), choice, place, is_nullable);
        }
        for part in items(&schema["allOf"]) {
            self.schema(subject, part, place, is_nullable);
        }
        if choices.is_empty() && schema.get("allOf").is_none() {
            self.plain_schema(subject, schema, place, is_nullable);
        }
        self.open.pop();
    }

    /// Tells one choice from the others by its type and its required fields, such as `(object Apply)`.
    fn label(&self, choice: &'a Value) -> String {
        let choice = self.resolve(choice);
        format!("({})", [names(&choice["type"]), names(&choice["required"])].concat().join(" "))
    }

    /// Describes a schema that is not made of others.
    fn plain_schema(&mut self, subject: &str, schema: &'a Value, place: Place, is_nullable: bool) {
        let types = Vec::from_iter(names(&schema["type"]).into_iter().filter(|name| *name != "null"));
        let types = if types.is_empty() { "any".to_owned() } else { types.join(" or ") };
        let null = if is_nullable && place != Place::Text { " or null" } else { "" };
        self.facts.add(subject, format!("has the type {types}{null}"));
        for keyword in ["format", "default"] {
            schema.get(keyword).iter().for_each(|value| self.facts.add(subject, format!("has the {keyword} {value}")));
        }
        for value in items(&schema["enum"]) {
            self.facts.add(subject, format!("can be {value}"));
        }
        for name in names(&schema["required"]) {
            let verb = if place == Place::Response { "always has" } else { "requires" };
            self.facts.add(subject, format!("{verb} {name}"));
        }
        for (name, property) in entries(&schema["properties"]) {
            self.schema(&format!("{subject}.{name}"), property, place, false);
        }
        for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            if schema[keyword].is_object() {
                self.schema(&format!("{subject}{step}"), &schema[keyword], place, false);
            }
        }
    }
}

#[test]
fn a_route_or_a_field_that_is_removed_or_retyped_is_found() {
    let thing = json!({"type": "object", "required": ["Id"], "properties": {"Id": {"type": "string", "enum": ["a"]}}});
    let content = json!({"content": {"json": {"schema": {"$ref": "#/components/schemas/Thing"}}}});
    let after = json!({"in": "query", "name": "after", "schema": {"type": "integer"}});
    let wait = json!({"in": "query", "name": "wait", "schema": {"type": "string"}});
    let put =
        json!({"summary": "", "parameters": [after, wait], "requestBody": content, "responses": {"200": content}});
    let released = json!({
        "paths": {"/a": {"put": put}, "/b": {"get": {"responses": {}}}},
        "components": {"schemas": {"Thing": thing}},
    });
    let check = |pointer: &str, value: Value, expected: &[&str]| {
        let mut now = released.clone();
        *now.pointer_mut(&pointer.replace("PUT", "/paths/~1a/put")).unwrap() = value;
        assert_breaks(&facts(&now), &facts(&released), expected);
    };
    let required = json!({"in": "query", "name": "new", "required": true});
    let (body, answer) = ("PUT/requestBody/content/json/schema", "PUT/responses/200/content/json/schema");
    let extended = |part| json!({"allOf": [thing, part]});

    check("PUT/summary", json!("Other words"), &[]);
    check("PUT/parameters", json!([wait, {"in": "query", "name": "new"}, after]), &[]);
    check("PUT/parameters/0/schema/type", json!(["integer", "null"]), &[]);
    check("/paths/~1b", json!({"get": {"responses": {}}, "put": {"parameters": [required], "responses": {}}}), &[]);
    check(answer, thing.clone(), &[]);
    check(answer, extended(json!({"required": ["New"], "properties": {"New": {}}})), &[]);
    check("/components/schemas/Thing/properties/Id/enum", json!(["b", "a"]), &[]);

    check("/paths/~1b", json!({}), &["no longer true: GET /b: is a route"]);
    check("PUT/parameters", json!([after]), &["no longer true: PUT /a query wait: has the type string"]);
    check(
        "PUT/parameters/0/schema/type",
        json!("string"),
        &["no longer true: PUT /a query after: has the type integer"],
    );
    check("PUT/parameters", json!([after, wait, required]), &["new demand: PUT /a: requires query new"]);
    check(body, extended(json!({"required": ["New"]})), &["new demand: PUT /a body json $: requires New"]);
    check(
        answer,
        json!({"oneOf": [thing, {"type": "null"}]}),
        &["no longer true: PUT /a 200 json $: has the type object"],
    );
    check("/components/schemas/Thing/required", json!([]), &["no longer true: PUT /a 200 json $: always has Id"]);
    let retyped = ["200", "body"].map(|place| format!("no longer true: PUT /a {place} json $.Id: has the type string"));
    check("/components/schemas/Thing/properties/Id/type", json!("integer"), &retyped.each_ref().map(String::as_str));
    let narrowed = ["200", "body"].map(|place| format!("no longer true: PUT /a {place} json $.Id: can be \"a\""));
    check("/components/schemas/Thing/properties/Id/enum", json!(["b"]), &narrowed.each_ref().map(String::as_str));
}
