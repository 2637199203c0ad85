//! Which document a filter is about, apart from the state that it wants that document to be in.

use futures_util::TryStreamExt;
use mongodb::Collection;
use mongodb::bson::{Bson, Document, doc};
use mongodb::error::{ErrorKind, Result};

/// Unauthorized and `NamespaceNotFound`: there are no indexes that this user can know of.
const NO_INDEXES: [i32; 2] = [13, 26];

/// The part of `filter` that identifies a document, by `_id` or by a unique index. `None` if there is no such
/// part, or if the filter has nothing else.
pub(super) async fn identity(
    collection: &Collection<Document>,
    filter: &Document,
) -> Result<Option<Document>> {
    let conditions = conditions(filter);
    let narrow = |key: &Document| -> Option<Document> {
        let equality = |field: &String| {
            let mut values = conditions.iter().filter(|(name, _)| *name == field);
            Some((
                field.clone(),
                doc! { "$eq": values.find_map(|(_, condition)| equal_to(condition))? }.into(),
            ))
        };
        key.keys().map(equality).collect()
    };
    if let Some(id) = narrow(&doc! { "_id": 1 }) {
        return Ok((conditions.len() > 1).then_some(id));
    }
    if conditions.len() < 2 {
        return Ok(None);
    }
    let indexes: Vec<_> = match collection.list_indexes().await {
        Err(error) if matches!(&*error.kind, ErrorKind::Command(refusal) if NO_INDEXES.contains(&refusal.code)) =>
        {
            return Ok(None);
        }
        indexes => indexes?.try_collect().await?,
    };
    Ok(indexes.into_iter().find_map(|index| {
        let options = index.options.filter(|options| options.unique == Some(true))?;
        let mut identity = narrow(&index.keys).filter(|identity| identity.len() < conditions.len())?;
        // A partial index is unique only among the documents that it covers.
        identity.extend(
            options.partial_filter_expression.map(|covered| ("$and".to_owned(), vec![covered].into())),
        );
        Some(identity)
    }))
}

/// All that a document must satisfy, with `$and` opened up.
fn conditions(filter: &Document) -> Vec<(&String, &Bson)> {
    let mut all = Vec::new();
    for (name, condition) in filter {
        match condition.as_array().filter(|_| name == "$and") {
            Some(parts) => all.extend(parts.iter().filter_map(Bson::as_document).flat_map(conditions)),
            None => all.push((name, condition)),
        }
    }
    all
}

/// The one value that a condition allows, if it allows only one.
fn equal_to(condition: &Bson) -> Option<&Bson> {
    match condition {
        Bson::Document(operators) if operators.keys().any(|key| key.starts_with('$')) => {
            let only = operators.get_array("$in").ok().filter(|values| values.len() == 1);
            operators.get("$eq").or_else(|| only?.first().and_then(equal_to))
        }
        Bson::RegularExpression(_) => None,
        value => Some(value),
    }
}
