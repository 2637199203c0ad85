//! As much of MongoDB's filters and update pipelines as a lock's writes use. Anything else panics, so a new operator in a
//! command has to be added here.

use std::cmp::Ordering;

use crate::bson::{Bson, DateTime, Document};
use crate::wire::document;

/// The value of a field that is not there, and of `$$REMOVE`.
const MISSING: Bson = Bson::Undefined;

pub fn matches(document: &Document, filter: &Document) -> bool {
    filter.iter().all(|(key, condition)| match key.as_str() {
        "$and" => items(condition).iter().all(|each| matches(document, each.as_document().unwrap())),
        // The schema and the parser accept the same documents.
        "$jsonSchema" => document::parse(document).is_ok(),
        path => {
            let value = field(document, path);
            match condition {
                Bson::Document(operators) => operators.iter().all(|(name, with)| meets(&value, name, with)),
                plain => value == *plain,
            }
        }
    })
}

fn meets(value: &Bson, operator: &str, with: &Bson) -> bool {
    match operator {
        "$in" => items(with)
            .iter()
            .any(|item| item == value || value.as_array().is_some_and(|all| all.contains(item))),
        "$nin" => !items(value).iter().any(|item| items(with).contains(item)),
        "$exists" => (*value != MISSING) == is_true(with),
        "$size" => items(value).len() == index(with),
        "$type" if with.as_str() == Some("long") => value.as_i64().is_some(),
        "$gte" => compare(value, with).is_ge(),
        "$lt" => compare(value, with).is_lt(),
        "$elemMatch" => {
            items(value).iter().any(|item| matches(item.as_document().unwrap(), with.as_document().unwrap()))
        }
        _ => panic!("unknown filter: {operator} {with}"),
    }
}

pub fn run_pipeline(mut document: Document, stages: &[Bson], now: DateTime) -> Document {
    for stage in stages {
        let mut scope = Scope { root: &document, variables: vec![("NOW", now.into())] };
        match stage.as_document().unwrap().iter().next().unwrap() {
            (name, Bson::Document(fields)) if name == "$set" => {
                let values: Vec<_> = fields.iter().map(|(key, value)| (key, scope.value(value))).collect();
                for (key, value) in values {
                    if value == MISSING {
                        document.remove(key);
                    } else {
                        document.insert(key, value);
                    }
                }
            }
            (name, value) if name == "$replaceWith" => document = into_document(scope.value(value)),
            (name, _) => panic!("unknown stage: {name}"),
        }
    }
    document
}

struct Scope<'a> {
    root: &'a Document,
    variables: Vec<(&'a str, Bson)>,
}

impl<'a> Scope<'a> {
    fn value(&mut self, expression: &'a Bson) -> Bson {
        match expression {
            Bson::String(path) if path.starts_with('$') => self.look_up(&path[1..]),
            Bson::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Bson::Document(fields) => match fields.iter().next() {
                Some((operator, argument)) if operator.starts_with('$') => self.operate(operator, argument),
                _ => {
                    let fields = fields.iter().map(|(key, value)| (key.clone(), self.value(value)));
                    fields.filter(|(_, value)| *value != MISSING).collect::<Document>().into()
                }
            },
            constant => constant.clone(),
        }
    }

    fn look_up(&self, path: &str) -> Bson {
        let Some(path) = path.strip_prefix('$') else { return field(self.root, path) };
        match path.split_once('.').unwrap_or((path, "")) {
            ("ROOT", "") => self.root.clone().into(),
            ("REMOVE", "") => MISSING,
            (name, rest) => {
                descend(&self.variables.iter().rfind(|(other, _)| *other == name).unwrap().1, rest)
            }
        }
    }

    fn value_with(&mut self, variables: impl IntoIterator<Item = (&'a str, Bson)>, body: &'a Bson) -> Bson {
        let depth = self.variables.len();
        self.variables.extend(variables);
        let value = self.value(body);
        self.variables.truncate(depth);
        value
    }

    /// The operators that do not simply take the values of their arguments.
    fn operate(&mut self, operator: &str, argument: &'a Bson) -> Bson {
        let part = |key: &str| argument.as_document().unwrap().get(key).unwrap();
        match (operator, argument) {
            ("$literal", _) => argument.clone(),
            ("$cond", Bson::Array(parts)) => {
                let branch = if is_true(&self.value(&parts[0])) { 1 } else { 2 };
                self.value(&parts[branch])
            }
            ("$let", _) => {
                let variables = part("vars").as_document().unwrap().iter();
                let variables: Vec<_> = variables.map(|(name, value)| (&**name, self.value(value))).collect();
                self.value_with(variables, part("in"))
            }
            ("$zip", _) => {
                let inputs = self.value(part("inputs"));
                let [firsts, seconds] = items(&inputs) else { panic!("only pairs are zipped") };
                items(firsts).iter().zip(items(seconds)).map(|(a, b)| Bson::from(vec![a, b])).collect()
            }
            ("$map" | "$filter" | "$reduce", _) => {
                let Bson::Array(input) = self.value(part("input")) else { return Bson::Null };
                let input = input.into_iter();
                match operator {
                    "$map" => input.map(|item| self.value_with([("this", item)], part("in"))).collect(),
                    "$filter" => input
                        .filter(|item| is_true(&self.value_with([("this", item.clone())], part("cond"))))
                        .collect(),
                    _ => input.fold(self.value(part("initialValue")), |value, item| {
                        self.value_with([("value", value), ("this", item)], part("in"))
                    }),
                }
            }
            (_, Bson::Array(list)) => {
                call(operator, &list.iter().map(|item| self.value(item)).collect::<Vec<_>>())
            }
            _ => call(operator, &[self.value(argument)]),
        }
    }
}

fn call(operator: &str, arguments: &[Bson]) -> Bson {
    let present = || arguments.iter().filter(|value| !is_null(value));
    let like = |model: &Bson, number: i64| match model {
        Bson::DateTime(_) => DateTime::from_millis(number).into(),
        _ => Bson::Int64(number),
    };
    match (operator, arguments) {
        ("$and", _) => arguments.iter().all(is_true).into(),
        ("$or", _) => arguments.iter().any(is_true).into(),
        ("$not", [value]) => (!is_true(value)).into(),
        ("$eq", [a, b]) => is_equal(a, b).into(),
        ("$ne", [a, b]) => (!is_equal(a, b)).into(),
        ("$gt", [a, b]) => compare(a, b).is_gt().into(),
        ("$gte", [a, b]) => compare(a, b).is_ge().into(),
        ("$lt", [a, b]) => compare(a, b).is_lt().into(),
        ("$lte", [a, b]) => compare(a, b).is_le().into(),
        ("$ifNull", [value, otherwise]) => if is_null(value) { otherwise } else { value }.clone(),
        ("$type", [value]) => if *value == MISSING { "missing" } else { "another type" }.into(),
        ("$max" | "$min", [Bson::Array(list)]) => call(operator, list),
        ("$max", _) => present().max_by(|a, b| compare(a, b)).cloned().unwrap_or(Bson::Null),
        ("$min", _) => present().min_by(|a, b| compare(a, b)).cloned().unwrap_or(Bson::Null),
        ("$add" | "$slice", _) if arguments.iter().any(is_null) => Bson::Null,
        ("$add", [first, ..]) => like(first, arguments.iter().map(number).sum()),
        ("$multiply", [a, b]) => (number(a) * number(b)).into(),
        ("$divide", [a, b]) => (number(a) / number(b)).into(),
        ("$avg", _) => {
            (present().map(number).sum::<i64>() / i64::try_from(present().count()).unwrap()).into()
        }
        ("$range", [from, to]) => (number(from)..number(to)).collect(),
        ("$toLong" | "$floor", [value]) => number(value).into(),
        ("$toDate", [value]) => DateTime::from_millis(number(value)).into(),
        ("$concat", _) => arguments.iter().map(|text| text.as_str().unwrap()).collect::<String>().into(),
        ("$split", [Bson::String(text), Bson::String(by)]) => text.split(&**by).collect(),
        ("$mergeObjects", _) => present().cloned().flat_map(into_document).collect::<Document>().into(),
        ("$concatArrays", _) => arguments.iter().flat_map(items).cloned().collect(),
        ("$size", [Bson::Array(list)]) => i64::try_from(list.len()).unwrap().into(),
        ("$first", [list]) => items(list).first().cloned().unwrap_or(MISSING),
        ("$last", [list]) => items(list).last().cloned().unwrap_or(MISSING),
        ("$arrayElemAt", [Bson::Array(list), at]) => {
            list[usize::try_from(number(at)).unwrap_or(list.len() - 1)].clone()
        }
        ("$in", [value, Bson::Array(list)]) => list.iter().any(|item| is_equal(item, value)).into(),
        ("$indexOfArray", [Bson::Array(list), value]) => {
            (0..).zip(list).find(|(_, item)| is_equal(item, value)).map_or(-1, |(at, _)| at).into()
        }
        ("$slice", [Bson::Array(list), count]) if number(count) < 0 => {
            list[list.len().saturating_sub(index(&(-number(count)).into()))..].iter().cloned().collect()
        }
        ("$slice", [Bson::Array(list), count]) => list.iter().take(index(count)).cloned().collect(),
        ("$slice", [Bson::Array(list), from, count]) => {
            list.iter().skip(index(from)).take(index(count)).cloned().collect()
        }
        ("$setIsSubset", [Bson::Array(some), Bson::Array(all)]) => {
            some.iter().all(|item| all.contains(item)).into()
        }
        ("$setDifference", [Bson::Array(all), Bson::Array(some)]) => {
            let is_kept = |(at, item): &(usize, &Bson)| !some.contains(item) && !all[..*at].contains(item);
            all.iter().enumerate().filter(is_kept).map(|(_, item)| item.clone()).collect()
        }
        _ => panic!("unknown operator, or wrong arguments: {operator} {arguments:?}"),
    }
}

fn field(document: &Document, path: &str) -> Bson {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    document.get(key).map_or(MISSING, |value| descend(value, rest))
}

/// A path through an array gives the values that its items have there.
fn descend(value: &Bson, path: &str) -> Bson {
    match value {
        _ if path.is_empty() => value.clone(),
        Bson::Document(document) => field(document, path),
        Bson::Array(items) => {
            items.iter().map(|item| descend(item, path)).filter(|found| *found != MISSING).collect()
        }
        _ => MISSING,
    }
}

fn is_null(value: &Bson) -> bool {
    matches!(value, Bson::Null | Bson::Undefined)
}

fn is_true(value: &Bson) -> bool {
    !is_null(value) && *value != Bson::Boolean(false) && as_number(value) != Some(0)
}

fn is_equal(a: &Bson, b: &Bson) -> bool {
    as_number(a).zip(as_number(b)).map_or_else(|| a == b, |(a, b)| a == b)
}

/// Compares numbers or dates. A missing value comes before them all.
fn compare(a: &Bson, b: &Bson) -> Ordering {
    as_number(a).cmp(&as_number(b))
}

fn as_number(value: &Bson) -> Option<i64> {
    value
        .as_i64()
        .or(value.as_i32().map(i64::from))
        .or(value.as_datetime().map(|date| date.timestamp_millis()))
}

fn number(value: &Bson) -> i64 {
    as_number(value).unwrap()
}

fn index(value: &Bson) -> usize {
    number(value).try_into().unwrap()
}

fn items(value: &Bson) -> &[Bson] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn into_document(value: Bson) -> Document {
    let Bson::Document(document) = value else { panic!("{value} is not a document") };
    document
}
