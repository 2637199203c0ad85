//! Fencing: the application's own data refuses a holder that a later one has overtaken.
//!
//! `npm/src/fence.ts` stores the same fields, so that either language fences out the other.

mod identity;

use std::sync::OnceLock;

use mongodb::bson::{Bson, Document, doc};
use mongodb::error::{Error as DriverError, ErrorKind as DriverErrorKind, WriteFailure};
use mongodb::options::{
    Acknowledgment, ReadPreference, ReturnDocument, UpdateModifications, UpdateOptions, WriteConcern,
};
use mongodb::{ClientSession, Collection};
use serde::de::DeserializeOwned;

use self::identity::identities;
use super::lease::Lease;
use mongo_locked_core::error::{Error, LossReason};
use mongo_locked_core::wire::Topology;

/// The field in which a document keeps, for each lock, the highest token that has touched it.
const STAMPS: &str = "_fence";
const DUPLICATE_KEY: i32 = 11000;

/// Why a fenced call failed.
///
/// It converts to the driver's error and back without loss, so `?` works inside a transaction's callback and
/// the driver still retries what it can.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// [`Lost`](crate::ErrorKind::Lost) or [`InvalidArgument`](crate::ErrorKind::InvalidArgument). Nothing
    /// was changed.
    #[error(transparent)]
    Lock(#[from] Error),
    /// The driver's error, as it came.
    #[error(transparent)]
    Driver(DriverError),
}

/// A collection as one lease may use it. Made by [`Lease::fenced`].
///
/// A filter must pick out one document, by `_id` or by the fields of a unique index. If it asks for more,
/// such as a state, and the document does not match, the document is stamped all the same. The calls use the
/// application's driver, so they need its tokio runtime, and are as cancel safe as its own.
#[derive(Debug)]
#[must_use = "this does nothing until you call find_one or update_one"]
pub struct Fenced<'a, T: Send + Sync> {
    lease: &'a Lease,
    collection: &'a Collection<T>,
    upsert: bool,
    array_filters: Option<Vec<Document>>,
    /// Known once the server has said that it is not a standalone one.
    replicated: OnceLock<Topology>,
}

impl Lease {
    /// Reads and writes single documents of `collection` in a way that fails, and changes nothing, once a later
    /// holder of this lock has done the same to that document.
    ///
    /// ```no_run
    /// # use mongodb::{Collection, bson::{Document, doc}};
    /// # async fn example(lease: mongo_locked::Lease, orders: Collection<Document>) -> Result<(), mongo_locked::FenceError> {
    /// let orders = lease.fenced(&orders);
    /// if orders.find_one(doc! { "_id": 42, "state": "new" }).await?.is_some() {
    ///     orders.update_one(doc! { "_id": 42 }, doc! { "$set": { "state": "paid" } }).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn fenced<'a, T: Send + Sync>(&'a self, collection: &'a Collection<T>) -> Fenced<'a, T> {
        Fenced { lease: self, collection, upsert: false, array_filters: None, replicated: OnceLock::new() }
    }

    /// Keeps the transaction on `session` from committing after one that a later holder of this lock has fenced.
    /// Call it in every attempt. `fences` is a collection kept for this purpose, the same for all holders.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost), and then the server has aborted the transaction, so that it cannot
    /// commit even if the error is ignored. [`InvalidArgument`](crate::ErrorKind::InvalidArgument) outside a
    /// transaction, or for a lease that is not exclusive. Or the driver's error.
    pub async fn fence_transaction(
        &self,
        fences: &Collection<Document>,
        session: &mut ClientSession,
    ) -> Result<(), FenceError> {
        self.check_exclusive()?;
        if !in_transaction(session).await? {
            return Err(self.misuse("the session is not in a transaction"));
        }
        // Not the bare name, so that even in the collection of locks no transaction can block a renewal.
        let id = doc! { "lock": self.stored_name() };
        if let Some(reason) = self.hold().ending() {
            // This fails, which aborts the transaction on the server. After an abort through the driver, the
            // caller's further writes would run outside any transaction.
            let _ = fences.insert_many([doc! { "_id": &id }, doc! { "_id": &id }]).session(session).await;
            return Err(self.lost_for(reason));
        }
        // Past a later token this inserts, and collides. The count makes every call a real write: one that
        // changed nothing would not conflict with a successor's transaction.
        let filter = doc! { "_id": id, "token": { "$lte": self.token() } };
        let update = doc! { "$set": { "token": self.token() }, "$inc": { "transactions": 1 } };
        match fences.update_one(filter, update).upsert(true).session(session).await {
            Err(error) if is_duplicate(&error) => Err(self.lost_for(LossReason::Fenced)),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// Among leases that hold together, a higher token does not mean that the lower one is stale.
    fn check_exclusive(&self) -> Result<(), FenceError> {
        let refusal = "only an exclusive lease can fence, not one taken with shared or limit";
        if self.is_exclusive() { Ok(()) } else { Err(self.misuse(refusal)) }
    }

    fn misuse(&self, message: &str) -> FenceError {
        Error::invalid(message).about(self.name()).into()
    }

    fn lost_for(&self, reason: LossReason) -> FenceError {
        Error::lost(self.name(), reason).into()
    }
}

impl<T: Send + Sync> Fenced<'_, T> {
    /// Creates the document where there is none. For [`find_one`](Self::find_one) it has only the filter's
    /// fields, and keeps an earlier holder from creating it between your read and your write.
    pub fn upsert(mut self) -> Self {
        self.upsert = true;
        self
    }

    /// For [`update_one`](Self::update_one): which elements of an array the update's `$[name]` stands for.
    pub fn array_filters(mut self, filters: impl IntoIterator<Item = Document>) -> Self {
        self.array_filters = Some(filters.into_iter().collect());
        self
    }

    /// Reads a document and stamps it in one step, so that no earlier holder can change it afterwards. After a
    /// plain read one still could, until your first write.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease is not held or the document has a later stamp.
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a lease that is not exclusive. Or the driver's error.
    pub async fn find_one(&self, filter: Document) -> Result<Option<T>, FenceError>
    where
        T: DeserializeOwned,
    {
        self.guard(filter, |filter, upsert, durable| {
            self.collection
                .find_one_and_update(filter, doc! { "$set": self.stamp() })
                .upsert(upsert)
                .projection(doc! { STAMPS: 0 })
                .return_document(ReturnDocument::After)
                .write_concern(durable)
                .into_future()
        })
        .await
    }

    /// Updates a document and stamps it in one step. Returns whether one matched or was created.
    ///
    /// # Errors
    ///
    /// As [`find_one`](Self::find_one). Also `InvalidArgument` unless `update` is a document of operators or
    /// a pipeline of `$set`, `$addFields` and `$unset`: anything else would drop the stamps.
    pub async fn update_one(
        &self,
        filter: Document,
        update: impl Into<UpdateModifications>,
    ) -> Result<bool, FenceError> {
        let update = with_stamp(update.into(), self.stamp()).ok_or_else(|| {
            self.lease
                .misuse("update must be operators such as $set, or a pipeline of $set, $addFields and $unset")
        })?;
        let updated = self.guard(filter, |filter, upsert, durable| {
            let options = UpdateOptions::builder().array_filters(self.array_filters.clone()).upsert(upsert);
            let call = self.collection.update_one(filter, update.clone());
            let call = call.with_options(options.write_concern(durable).build());
            async move {
                let result = call.await?;
                Ok((result.matched_count > 0 || result.upserted_id.is_some()).then_some(()))
            }
        });
        Ok(updated.await?.is_some())
    }

    /// Runs `write` on the document unless it has a later stamp. It is given the filter, whether to upsert, and
    /// the write concern: a stamp that a crash or a failover undid would let an earlier holder in again.
    async fn guard<R, F>(
        &self,
        filter: Document,
        write: impl Fn(Document, bool, WriteConcern) -> F,
    ) -> Result<Option<R>, FenceError>
    where
        F: Future<Output = Result<Option<R>, DriverError>>,
    {
        self.lease.check_exclusive()?;
        if let Some(reason) = self.lease.hold().ending() {
            return Err(self.lease.lost_for(reason));
        }
        let durable = durable_on(self.topology().await?);
        let attempt = |upsert| write(self.unless_overtaken(&filter), upsert, durable.clone());

        // Not an upsert yet: to that, a document with a later stamp looks like none at all.
        if let Some(found) = attempt(false).await? {
            return Ok(Some(found));
        }
        // The caller will act on the miss, so an earlier holder must not make the filter match afterwards. One
        // may have done so just before the stamp, hence the second attempt.
        let identities = identities(&self.collection.clone_with_type(), &filter).await?;
        for identity in &identities {
            let stamp =
                self.collection.update_one(self.unless_overtaken(identity), doc! { "$set": self.stamp() });
            if stamp.write_concern(durable.clone()).await?.matched_count > 0
                && let Some(found) = attempt(false).await?
            {
                return Ok(Some(found));
            }
        }
        let document = &if identities.is_empty() {
            filter.clone()
        } else {
            doc! { "$or": identities }
        };
        self.refuse_if_overtaken(document).await?;
        if !self.upsert {
            return Ok(None);
        }
        let created = attempt(true).await;
        if created.as_ref().is_err_and(is_duplicate) {
            self.refuse_if_overtaken(document).await?;
        }
        Ok(created?)
    }

    /// The data need not be on the same servers as the locks. A standalone server is asked each time, since it
    /// may have been restarted as a replica set.
    async fn topology(&self) -> Result<Topology, DriverError> {
        if let Some(topology) = self.replicated.get() {
            return Ok(*topology);
        }
        let database = self.collection.client().database(&self.collection.namespace().db);
        let hello =
            database.run_command(doc! { "hello": 1 }).selection_criteria(ReadPreference::Primary.into());
        Ok(match Topology::of(&hello.await?) {
            Topology::Standalone => Topology::Standalone,
            replicated => *self.replicated.get_or_init(|| replicated),
        })
    }

    fn unless_overtaken(&self, filter: &Document) -> Document {
        let mut filter = filter.clone();
        filter.insert(self.path(), doc! { "$not": { "$gt": self.lease.token() } });
        filter
    }

    async fn refuse_if_overtaken(&self, filter: &Document) -> Result<(), FenceError> {
        let mut overtaken = filter.clone();
        overtaken.insert(self.path(), doc! { "$gt": self.lease.token() });
        let documents = self.collection.clone_with_type::<Document>();
        let find = documents.find_one(overtaken).projection(doc! { "_id": 1 });
        match find.selection_criteria(ReadPreference::Primary.into()).await? {
            Some(_) => Err(self.lease.lost_for(LossReason::Fenced)),
            None => Ok(()),
        }
    }

    fn stamp(&self) -> Document {
        doc! { self.path(): self.lease.token() }
    }

    /// Tokens of different locks say nothing about each other, so each lock has a stamp of its own. The prefix
    /// is for JavaScript, which treats keys such as `constructor` specially.
    fn path(&self) -> String {
        let name = self.lease.stored_name();
        let key = name.replace('%', "%25").replace('.', "%2E").replace('\0', "%00");
        format!("{STAMPS}.@{key}")
    }
}

fn with_stamp(update: UpdateModifications, stamp: Document) -> Option<UpdateModifications> {
    match update {
        UpdateModifications::Document(mut operators) => {
            if operators.is_empty() || operators.keys().any(|key| !key.starts_with('$')) {
                return None;
            }
            let set = operators.entry("$set".to_owned()).or_insert(Bson::Document(Document::new()));
            set.as_document_mut()?.extend(stamp);
            Some(operators.into())
        }
        UpdateModifications::Pipeline(mut stages) => {
            let keeps_stamps = |stage: &String| matches!(stage.as_str(), "$set" | "$addFields" | "$unset");
            stages.push(doc! { "$set": stamp });
            stages.iter().flat_map(Document::keys).all(keeps_stamps).then(|| stages.into())
        }
        _ => None,
    }
}

/// The driver tells only by refusing to start another. Starting and aborting an empty one sends nothing.
async fn in_transaction(session: &mut ClientSession) -> Result<bool, DriverError> {
    match session.start_transaction().await {
        Ok(()) => session.abort_transaction().await.map(|()| false),
        Err(error) => match &*error.kind {
            DriverErrorKind::Transaction { message, .. } => Ok(!message.contains("not supported")),
            _ => Err(error),
        },
    }
}

/// [`Topology::durable`] in the driver's terms.
fn durable_on(topology: Topology) -> WriteConcern {
    let nodes =
        if topology == Topology::Standalone { Acknowledgment::Nodes(1) } else { Acknowledgment::Majority };
    WriteConcern::builder().w(nodes).journal(true).build()
}

fn is_duplicate(error: &DriverError) -> bool {
    match &*error.kind {
        DriverErrorKind::Write(WriteFailure::WriteError(error)) => error.code == DUPLICATE_KEY,
        DriverErrorKind::Command(error) => error.code == DUPLICATE_KEY,
        _ => false,
    }
}

impl From<DriverError> for FenceError {
    fn from(error: DriverError) -> Self {
        error.get_custom::<Error>().cloned().map_or(Self::Driver(error), Self::Lock)
    }
}

impl From<FenceError> for DriverError {
    fn from(error: FenceError) -> Self {
        match error {
            FenceError::Lock(error) => Self::custom(error),
            FenceError::Driver(error) => error,
        }
    }
}
