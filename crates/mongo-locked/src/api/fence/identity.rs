//! Which document a filter is about, apart from the state that it wants that document to be in.

use futures_util::TryStreamExt;
use mongodb::bson::{Bson, Document, doc};
use mongodb::error::{Error, ErrorKind, Result};
use mongodb::{Collection, IndexModel};

/// The parts of `filter` that identify a document, by `_id` or by a unique index. Each may pick out another
/// document, or none. A filter that has nothing but such a part gives none.
pub(super) async fn identities(
    collection: &Collection<Document>,
    filter: &Document,
) -> Result<Vec<Document>> {
    let conditions = conditions(filter);
    if conditions.len() < 2 {
        return Ok(Vec::new());
    }
    let equality = |field: &String| {
        let mut on_field = conditions.iter().filter(|(name, _)| *name == field);
        let value = on_field.find_map(|(_, condition)| equal_to(condition))?;
        Some((field.clone(), Bson::from(doc! { "$eq": value })))
    };
    if let Some(id) = equality(&"_id".to_owned()) {
        return Ok(vec![Document::from_iter([id])]);
    }
    let indexes: Vec<IndexModel> = match collection.list_indexes().await {
        Err(error) if shows_no_indexes(&error) => Vec::new(),
        indexes => indexes?.try_collect().await?,
    };
    let identity = |IndexModel { keys, options, .. }| {
        let options =
            options.filter(|options| options.unique == Some(true) && keys.len() < conditions.len())?;
        let mut identity: Document = keys.keys().map(equality).collect::<Option<_>>()?;
        // A partial index is unique only among the documents that it covers.
        if let Some(covered) = options.partial_filter_expression {
            identity.insert("$and", vec![covered]);
        }
        Some(identity)
    };
    Ok(indexes.into_iter().filter_map(identity).collect())
}

fn shows_no_indexes(error: &Error) -> bool {
    const UNAUTHORIZED: i32 = 13;
    const NAMESPACE_NOT_FOUND: i32 = 26;

    matches!(&*error.kind, ErrorKind::Command(refusal) if [UNAUTHORIZED, NAMESPACE_NOT_FOUND].contains(&refusal.code))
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
