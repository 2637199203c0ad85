//! The arrays in a server's reply. One that is missing reads as empty.

use mongo_locked_core::bson::{Bson, Document};

pub(super) fn texts<'a>(document: &'a Document, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_str)
}

pub(super) fn documents<'a>(
    document: &'a Document,
    key: &str,
) -> impl Iterator<Item = &'a Document> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_document)
}
