//! Which document a filter is about, apart from the state that it wants that document to be in.

use mongodb::bson::{Bson, Document, doc};

use super::filter::{Condition, conditions, implies, is_true, pinned};

const RULE: &str = "filter must pick out one document, by _id or by the fields of a unique index";

pub(super) struct Identity {
    /// Matches the one document, in whatever state it is.
    pub(super) document: Document,
    /// Matches it even after a change of state has taken it out of a partial index.
    pub(super) key: Document,
    /// Whether the filter asks for more than `document` does.
    pub(super) has_state: bool,
}

/// A filter, as a way to pick out one document. Indexes are given to it as the server lists them.
pub(super) struct Selector<'a> {
    conditions: Vec<Condition<'a>>,
}

/// A unique index, for each of whose fields the filter has one value.
struct Candidate<'a> {
    index: &'a Document,
    values: Vec<(&'a str, &'a Bson)>,
    /// The conditions of a partial index.
    covered: Vec<Condition<'a>>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(filter: &'a Document) -> Self {
        Self { conditions: conditions(filter) }
    }

    pub(super) fn needs_indexes(&self) -> bool {
        let fields = self.pinned_fields();
        !fields.is_empty() && !fields.contains(&"_id")
    }

    /// One for `_id`, or else one for each unique index that serves. Each may pick out another document, or none.
    pub(super) fn identities(&self, indexes: &[Document]) -> Vec<Identity> {
        if let Some(id) = pinned(&self.conditions, "_id") {
            return vec![self.identity(&[("_id", id)], &[])];
        }
        let candidates = indexes.iter().filter_map(|index| self.candidate(index));
        let serving = candidates.filter(|candidate| self.objection(candidate, indexes).is_none());
        serving.map(|candidate| self.identity(&candidate.values, &candidate.covered)).collect()
    }

    /// What to do about a filter that has no identity.
    pub(super) fn advice(&self, indexes: &[Document]) -> String {
        let key: Vec<_> = self.pinned_fields().iter().map(|field| format!("{field:?}: 1")).collect();
        if key.is_empty() {
            return format!("{RULE}: give each one value, which is not undefined, a pattern or an array");
        }
        let objection = |index| {
            let objection = self.objection(&self.candidate(index)?, indexes)?;
            Some(format!(" The index {:?} {objection}.", index.get_str("name").ok()?))
        };
        let objections: String = indexes.iter().filter_map(objection).collect();
        format!(
            "{RULE}.{objections} Add _id to the filter, or run createIndex({{ {} }}, {{ unique: true }}) without any \
             field that changes, such as a state",
            key.join(", ")
        )
    }

    fn pinned_fields(&self) -> Vec<&'a str> {
        let mut fields = Vec::new();
        for &(field, _) in &self.conditions {
            if pinned(&self.conditions, field).is_some() && !fields.contains(&field) {
                fields.push(field);
            }
        }
        fields
    }

    fn candidate<'b>(&'b self, index: &'b Document) -> Option<Candidate<'b>> {
        let key = index.get_document("key").ok().filter(|_| index.get("unique").is_some_and(is_true))?;
        let values = key.keys().map(|field| Some((field.as_str(), pinned(&self.conditions, field)?)));
        let covered = index.get_document("partialFilterExpression").map(conditions).unwrap_or_default();
        Some(Candidate { index, values: values.collect::<Option<_>>()?, covered })
    }

    /// Why several documents could match all the same.
    fn objection(&self, candidate: &Candidate, indexes: &[Document]) -> Option<&'static str> {
        let Candidate { index, values, covered } = candidate;
        // A query has the collection's own collation, and so has the index of `_id`.
        let of_id = indexes.iter().find(|index| index.get_str("name").is_ok_and(|name| name == "_id_"));
        let has_text = |value: &Bson| matches!(value, Bson::String(_) | Bson::Symbol(_) | Bson::Document(_));

        if index.get("sparse").is_some_and(is_true) && values.iter().all(|(_, value)| **value == Bson::Null) {
            Some("is sparse, so it does not make null unique")
        } else if values.iter().any(|(_, value)| has_text(value))
            && collation(index) != of_id.and_then(collation)
        {
            Some("has another collation than the query")
        } else if !covered.iter().all(|&wanted| implies(&self.conditions, wanted)) {
            Some("is partial, so the filter must repeat its partialFilterExpression")
        } else {
            None
        }
    }

    fn identity(&self, values: &[(&str, &Bson)], covered: &[Condition]) -> Identity {
        let filter = |covered: &[Condition]| {
            let equalities =
                values.iter().map(|&(field, value)| (field.to_owned(), Bson::from(doc! { "$eq": value })));
            let mut filter: Document = equalities.collect();
            if !covered.is_empty() {
                let parts: Vec<_> =
                    covered.iter().map(|&(field, condition)| doc! { field: condition }).collect();
                filter.insert("$and", parts);
            }
            filter
        };
        // The server can use a partial index only for a query that repeats its conditions.
        let is_on_key = |(field, _): &Condition| values.iter().any(|(name, _)| name == field);
        let on_key: Vec<_> = covered.iter().copied().filter(is_on_key).collect();
        Identity {
            document: filter(covered),
            key: filter(&on_key),
            has_state: self.conditions.len() > values.len(),
        }
    }
}

fn collation(index: &Document) -> Option<&Document> {
    index
        .get_document("collation")
        .ok()
        .filter(|it| !it.get_str("locale").is_ok_and(|locale| locale == "simple"))
}
