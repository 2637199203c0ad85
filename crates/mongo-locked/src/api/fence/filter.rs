//! What a filter says about the documents that it matches, as far as that can be told without the server.

use std::cmp::Ordering;

use mongodb::bson::{Bson, Document};

pub(super) type Condition<'a> = (&'a str, &'a Bson);

/// All that a document must satisfy, with `$and` opened up.
pub(super) fn conditions(filter: &Document) -> Vec<Condition<'_>> {
    let mut all = Vec::new();
    for (name, condition) in filter {
        match condition.as_array().filter(|_| name == "$and") {
            Some(parts) => all.extend(parts.iter().filter_map(Bson::as_document).flat_map(conditions)),
            None => all.push((name.as_str(), condition)),
        }
    }
    all
}

/// The one value that `conditions` allow for `field`, if they allow only one.
pub(super) fn pinned<'a>(conditions: &[Condition<'a>], field: &str) -> Option<&'a Bson> {
    let mut on_field = conditions.iter().filter(|(name, _)| *name == field && !name.starts_with('$'));
    on_field.find_map(|(_, condition)| only_value(condition))
}

/// Whether whatever satisfies `conditions` is sure to satisfy one more. When in doubt, it is not.
pub(super) fn implies(conditions: &[Condition], (field, wanted): Condition) -> bool {
    let is_repeated = |&(name, condition): &Condition| name == field && is_same(condition, wanted);
    conditions.iter().any(is_repeated)
        || pinned(conditions, field).is_some_and(|value| match operators(wanted) {
            Some(operators) => operators.iter().all(|(operator, argument)| passes(value, operator, argument)),
            None => is_same(value, wanted),
        })
}

fn only_value(condition: &Bson) -> Option<&Bson> {
    let value = match operators(condition) {
        Some(operators) => {
            let only = operators.get_array("$in").ok().filter(|values| values.len() == 1);
            operators.get("$eq").or_else(|| only?.first())?
        }
        None => condition,
    };
    // An array also matches any document that has it as an element.
    (!matches!(value, Bson::RegularExpression(_) | Bson::Undefined | Bson::Array(_))).then_some(value)
}

fn operators(condition: &Bson) -> Option<&Document> {
    condition.as_document().filter(|fields| fields.keys().any(|key| key.starts_with('$')))
}

fn passes(value: &Bson, operator: &str, argument: &Bson) -> bool {
    let list = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
    match operator {
        "$eq" => is_same(value, argument),
        "$in" => list.iter().any(|other| is_same(value, other)),
        "$exists" => *value != Bson::Null && is_true(argument),
        "$type" => list.iter().filter_map(Bson::as_str).any(|name| has_type(value, name)),
        "$gt" => compare(value, argument).is_some_and(Ordering::is_gt),
        "$gte" => compare(value, argument).is_some_and(Ordering::is_ge),
        "$lt" => compare(value, argument).is_some_and(Ordering::is_lt),
        "$lte" => compare(value, argument).is_some_and(Ordering::is_le),
        _ => false,
    }
}

/// Whether a value has a type that keys commonly have, by MongoDB's name for it.
fn has_type(value: &Bson, name: &str) -> bool {
    matches!(
        (value, name),
        (Bson::String(_), "string")
            | (Bson::ObjectId(_), "objectId")
            | (Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_), "number")
    )
}

/// MongoDB takes any number but zero for true.
pub(super) fn is_true(flag: &Bson) -> bool {
    flag.as_bool().unwrap_or_else(|| compare(flag, &Bson::Int32(0)).is_some_and(Ordering::is_ne))
}

fn is_same(one: &Bson, other: &Bson) -> bool {
    one == other || compare(one, other).is_some_and(Ordering::is_eq)
}

/// Only numbers that a float holds exactly are compared. The order of text depends on a collation.
fn compare(one: &Bson, other: &Bson) -> Option<Ordering> {
    #[expect(clippy::cast_precision_loss, reason = "a float holds an integer below 2⁵³ exactly")]
    let number = |value: &Bson| match *value {
        Bson::Int32(number) => Some(f64::from(number)),
        Bson::Int64(number) if number.unsigned_abs() < 1 << 53 => Some(number as f64),
        _ => value.as_f64(),
    };
    number(one)?.partial_cmp(&number(other)?)
}
