//! Which updates a fence accepts, and how the stamp gets into one.

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::UpdateModifications;

/// The field in which a document keeps, for each lock, the highest token that has touched it.
pub(super) const STAMPS: &str = "_fence";

/// An update that cannot drop or change a stamp, whether this lock's or another's. The default changes nothing.
pub(super) enum Update {
    Operators(Document),
    Pipeline(Vec<Document>),
}

impl Default for Update {
    fn default() -> Self {
        Self::Operators(Document::new())
    }
}

impl Update {
    pub(super) fn new(update: UpdateModifications) -> Result<Self, &'static str> {
        let update = match update {
            UpdateModifications::Document(operators) if is_operators(&operators) => {
                Self::Operators(operators)
            }
            UpdateModifications::Pipeline(stages) if stages.iter().all(keeps_stamps) => {
                Self::Pipeline(stages)
            }
            _ => {
                return Err(
                    "update must be operators such as $set, or a pipeline of $set, $addFields and $unset",
                );
            }
        };
        let parts = match &update {
            Self::Operators(operators) => std::slice::from_ref(operators),
            Self::Pipeline(stages) => stages,
        };
        let mut paths = parts.iter().flatten().flat_map(|(operator, argument)| paths(operator, argument));
        if paths.any(|path| path.split('.').next() == Some(STAMPS)) {
            return Err("update must leave _fence alone, since the stamps of every lock are kept there");
        }
        Ok(update)
    }

    pub(super) fn with(&self, stamp: Document) -> UpdateModifications {
        match self {
            Self::Operators(operators) => {
                let mut set = operators.get_document("$set").cloned().unwrap_or_default();
                set.extend(stamp);
                let mut operators = operators.clone();
                operators.insert("$set", set);
                operators.into()
            }
            Self::Pipeline(stages) => [stages.as_slice(), &[doc! { "$set": stamp }]].concat().into(),
        }
    }
}

fn is_operators(update: &Document) -> bool {
    !update.is_empty()
        && update.keys().all(|key| key.starts_with('$'))
        && update.get("$set").is_none_or(|set| set.as_document().is_some())
}

fn keeps_stamps(stage: &Document) -> bool {
    stage.keys().all(|name| matches!(name.as_str(), "$set" | "$addFields" | "$unset"))
}

/// The paths that an operator or a stage writes to.
fn paths<'a>(operator: &str, argument: &'a Bson) -> Vec<&'a str> {
    match argument {
        Bson::Document(fields) => {
            let targets = fields.values().filter_map(Bson::as_str).filter(|_| operator == "$rename");
            fields.keys().map(String::as_str).chain(targets).collect()
        }
        // The stage `$unset` takes a path, or a list of them.
        Bson::Array(paths) => paths.iter().filter_map(Bson::as_str).collect(),
        path => path.as_str().into_iter().collect(),
    }
}
