//! Fencing: the application's own data refuses a holder that a later one has overtaken.
//!
//! `npm/src/fence/` stores the same fields, so that either language fences out the other.

mod filter;
mod identity;
mod indexes;
mod server;
mod transaction;
mod update;

use std::sync::OnceLock;

use mongodb::action::{self, Action, FindOneAndUpdate};
use mongodb::bson::{Document, doc};
use mongodb::error::Error as DriverError;
use mongodb::options::{ReadConcern, ReadPreference, ReturnDocument, UpdateModifications, WriteConcern};
use mongodb::{ClientSession, Collection};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use self::identity::{Identity, Selector};
use self::server::{DUPLICATE_KEY, Server, UNAUTHORIZED, code_of};
use self::update::{STAMPS, Update};
use super::lease::Lease;
use mongo_locked_core::error::{Error, LossReason};

/// Why a fenced call failed.
///
/// It converts to the driver's error and back without loss, so `?` works inside a transaction's callback and
/// the driver still retries what it can.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// [`Lost`](crate::ErrorKind::Lost) or [`InvalidArgument`](crate::ErrorKind::InvalidArgument). Nothing
    /// was changed, and the server has aborted the call's transaction, if it had one.
    #[error(transparent)]
    Lock(#[from] Error),
    /// The driver's error, as it came.
    #[error(transparent)]
    Driver(DriverError),
}

/// A collection as one lease may use it. Made by [`Lease::fenced`].
///
/// A filter must pick out one document, by `_id` or by the fields of a unique index, or it is refused. If it
/// asks for more, such as a state, and the document does not match, the document is stamped all the same. The
/// calls use the application's driver, so they need its tokio runtime, and are as cancel safe as its own.
#[derive(Debug)]
#[must_use = "this does nothing until you call find_one or update_one"]
pub struct Fenced<'a, T: Send + Sync> {
    lease: &'a Lease,
    collection: &'a Collection<T>,
    upsert: bool,
    array_filters: Option<Vec<Document>>,
    session: Mutex<Option<&'a mut ClientSession>>,
    /// Known once the server has said that it is not a standalone one.
    replicated: OnceLock<Server>,
}

/// What one write of a call is sent with.
struct Attempt {
    filter: Document,
    stamp: Document,
    upsert: bool,
    /// A stamp that a crash or a failover undid would let an earlier holder in again. In a transaction, only the
    /// commit may have a write concern.
    durable: Option<WriteConcern>,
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
        Fenced {
            lease: self,
            collection,
            upsert: false,
            array_filters: None,
            session: Mutex::new(None),
            replicated: OnceLock::new(),
        }
    }

    /// Among leases that hold together, a higher token does not mean that the lower one is stale.
    fn check_exclusive(&self) -> Result<(), FenceError> {
        let refusal = "only an exclusive lease can fence, not one taken with shared or limit";
        if self.inner.is_exclusive() { Ok(()) } else { Err(self.misuse(refusal)) }
    }

    fn misuse(&self, message: &str) -> FenceError {
        Error::invalid(message).about(self.name()).into()
    }

    fn lost_for(&self, reason: LossReason) -> FenceError {
        Error::lost(self.name(), reason).into()
    }
}

impl<'a, T: Send + Sync> Fenced<'a, T> {
    /// Runs the calls on `session`, and inside its transaction if it has one. A refused call aborts that
    /// transaction on the server, so that it cannot commit even if the error is ignored.
    pub fn session(mut self, session: &'a mut ClientSession) -> Self {
        *self.session.get_mut() = Some(session);
        self
    }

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
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a lease that is not exclusive, or a filter that
    /// could match several documents. Or the driver's error.
    pub async fn find_one(&self, filter: Document) -> Result<Option<T>, FenceError>
    where
        T: DeserializeOwned,
    {
        let read = |Attempt { filter, stamp, upsert, durable }| async move {
            let mut session = self.session.lock().await;
            self.collection
                .find_one_and_update(filter, doc! { "$set": stamp })
                .upsert(upsert)
                .projection(doc! { STAMPS: 0 })
                .return_document(ReturnDocument::After)
                .optional(durable, FindOneAndUpdate::write_concern)
                .optional(session.as_deref_mut(), FindOneAndUpdate::session)
                .await
        };
        let outcome = self.guard(&filter, read).await;
        self.abort_if_refused(outcome).await
    }

    /// Updates a document and stamps it in one step. Returns whether one matched or was created.
    ///
    /// # Errors
    ///
    /// As [`find_one`](Self::find_one). Also `InvalidArgument` unless `update` is a document of operators or
    /// a pipeline of `$set`, `$addFields` and `$unset`, and leaves `_fence` alone.
    pub async fn update_one(
        &self,
        filter: Document,
        update: impl Into<UpdateModifications>,
    ) -> Result<bool, FenceError> {
        let outcome = match Update::new(update.into()) {
            Ok(update) => {
                let array_filters = self.array_filters.as_deref();
                self.guard(&filter, |attempt| self.update(&update, array_filters, attempt)).await
            }
            Err(refusal) => Err(self.lease.misuse(refusal)),
        };
        Ok(self.abort_if_refused(outcome).await?.is_some())
    }

    async fn update(
        &self,
        update: &Update,
        array_filters: Option<&[Document]>,
        Attempt { filter, stamp, upsert, durable }: Attempt,
    ) -> Result<Option<()>, DriverError> {
        let mut session = self.session.lock().await;
        let result = self
            .collection
            .update_one(filter, update.with(stamp))
            .upsert(upsert)
            .optional(array_filters, |call, filters| call.array_filters(filters.to_vec()))
            .optional(durable, action::Update::write_concern)
            .optional(session.as_deref_mut(), action::Update::session)
            .await?;
        Ok((result.matched_count > 0 || result.upserted_id.is_some()).then_some(()))
    }

    /// Runs `write` on the document unless it has a later stamp.
    async fn guard<R, F>(
        &self,
        filter: &Document,
        write: impl Fn(Attempt) -> F,
    ) -> Result<Option<R>, FenceError>
    where
        F: Future<Output = Result<Option<R>, DriverError>>,
    {
        self.lease.check_exclusive()?;
        if let Some(reason) = self.lease.inner.ending() {
            return Err(self.lease.lost_for(reason));
        }
        let in_transaction = transaction::is_open(self.session.lock().await.as_deref_mut()).await?;
        let server = if in_transaction { None } else { Some(self.server().await?) };
        let identities = self.identify(filter, server).await?;
        let attempt = |filter: &Document, upsert| Attempt {
            filter: self.unless_overtaken(filter),
            stamp: self.stamp(in_transaction),
            upsert,
            durable: server.map(Server::durable),
        };

        // Not an upsert yet: to that, a document with a later stamp looks like none at all.
        if let Some(found) = write(attempt(filter, false)).await? {
            return Ok(Some(found));
        }
        // The caller will act on the miss, so an earlier holder must not make the filter match afterwards. One
        // may have done so just before the stamp, hence the second attempt.
        for identity in &identities {
            if identity.has_state
                && self.update(&Update::default(), None, attempt(&identity.document, false)).await?.is_some()
                && let Some(found) = write(attempt(filter, false)).await?
            {
                return Ok(Some(found));
            }
        }
        self.refuse_if_overtaken(&identities).await?;
        if !self.upsert {
            return Ok(None);
        }
        let created = write(attempt(filter, true)).await;
        if created.as_ref().is_err_and(|error| code_of(error) == Some(DUPLICATE_KEY)) {
            self.refuse_if_overtaken(&identities).await?;
        }
        Ok(created?)
    }

    /// Without an identity, a filter could pass over the document that has the later stamp and take another.
    async fn identify(&self, filter: &Document, server: Option<Server>) -> Result<Vec<Identity>, FenceError> {
        let selector = Selector::new(filter);
        let mut indexes = Vec::new();
        if selector.needs_indexes() {
            let server = match server {
                Some(server) => server,
                None => self.server().await?,
            };
            let suffice = |indexes: &[Document]| !selector.identities(indexes).is_empty();
            indexes = match indexes::of(&self.collection.clone_with_type(), server, suffice).await {
                Err(error) if code_of(&error) == Some(UNAUTHORIZED) => {
                    let refusal =
                        "a filter without _id needs the listIndexes privilege, to find its unique index";
                    return Err(self.lease.misuse(refusal));
                }
                indexes => indexes?,
            };
        }
        let identities = selector.identities(&indexes);
        if identities.is_empty() {
            Err(self.lease.misuse(&selector.advice(&indexes)))
        } else {
            Ok(identities)
        }
    }

    /// A standalone server is asked each time, since it may have been restarted as a replica set.
    async fn server(&self) -> Result<Server, DriverError> {
        if let Some(server) = self.replicated.get() {
            return Ok(*server);
        }
        let server = Server::of(self.collection).await?;
        Ok(if server.is_standalone() { server } else { *self.replicated.get_or_init(|| server) })
    }

    async fn abort_if_refused<R>(&self, outcome: Result<R, FenceError>) -> Result<R, FenceError> {
        if matches!(outcome, Err(FenceError::Lock(_))) {
            transaction::abort(self.collection, self.session.lock().await.as_deref_mut()).await?;
        }
        outcome
    }

    fn unless_overtaken(&self, filter: &Document) -> Document {
        let mut filter = filter.clone();
        filter.insert(self.path(), doc! { "$not": { "$gt": self.lease.token() } });
        filter
    }

    /// This reads outside any transaction, whose snapshot may be older than a successor's document.
    async fn refuse_if_overtaken(&self, identities: &[Identity]) -> Result<(), FenceError> {
        let keys: Vec<_> = identities.iter().map(|identity| &identity.key).collect();
        let overtaken = doc! { "$or": keys, self.path(): { "$gt": self.lease.token() } };
        let documents = self.collection.clone_with_type::<Document>();
        let find = documents.find_one(overtaken).projection(doc! { "_id": 1 });
        match find
            .selection_criteria(ReadPreference::Primary.into())
            .read_concern(ReadConcern::local())
            .await?
        {
            Some(_) => Err(self.lease.lost_for(LossReason::Fenced)),
            None => Ok(()),
        }
    }

    /// MongoDB skips a write that changes nothing, and a skipped write conflicts with no other. A transaction
    /// could then commit after a successor had stamped the document, so it always changes the nonce.
    fn stamp(&self, in_transaction: bool) -> Document {
        let mut stamp = doc! { self.path(): self.lease.token() };
        if in_transaction {
            stamp.insert(format!("{STAMPS}.nonce"), fastrand::i64(0..1 << 48));
        }
        stamp
    }

    /// Tokens of different locks say nothing about each other, so each lock has a stamp of its own. The prefix
    /// is for JavaScript, which treats keys such as `constructor` specially, and keeps a lock apart from the nonce.
    fn path(&self) -> String {
        let name = self.lease.inner.stored_name();
        let key = name.replace('%', "%25").replace('.', "%2E").replace('\0', "%00");
        format!("{STAMPS}.@{key}")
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
