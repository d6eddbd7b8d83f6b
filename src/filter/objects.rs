//! Which objects of a list are wanted, by what they hold.

use std::collections::HashMap;

use super::fields::FieldSelector;
use super::labels::LabelSelector;
use crate::json::Json;

/// The labels of one object that a selector sees. Kubernetes's largest object has room for fewer.
const MAX_LABELS: usize = 200_000;

/// By default it matches every object.
#[derive(Clone, Default, PartialEq)]
pub struct ObjectFilter {
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

impl ObjectFilter {
    pub fn matches(&self, object: Json<'_>) -> bool {
        self.fields.matches(object) && (self.labels == LabelSelector::default() || self.has_labels(object))
    }

    /// The labels are read once, since a selector may have thousands of requirements.
    fn has_labels(&self, object: Json<'_>) -> bool {
        let labels = object.at("metadata.labels").into_iter().flat_map(Json::members);
        let labels: HashMap<_, _> = labels.take(MAX_LABELS).collect();
        self.labels.matches(|name| labels.get(name)?.as_str())
    }
}
