//! Which filters a fence accepts, and what it costs to know.

use mongo_locked::Fenced;
use mongo_locked_rig::Topology;
use mongodb::bson::{Bson, Document, Regex, doc};
use mongodb::options::{Collation, CollationStrength};
use mongodb::{Client, Collection};

use super::{FENCED, INVALID, Shop, increment, monitored, one, refusal};

fn tea() -> Document {
    doc! { "sku": "tea" }
}

/// Returns the message.
async fn assert_refused(items: &Fenced<'_, Document>, filter: &Document) -> String {
    assert_eq!(refusal(items.update_one(filter.clone(), increment()).await), INVALID, "{filter}");
    let read = items.find_one(filter.clone()).await;
    assert_eq!(refusal(read.clone()), INVALID, "{filter}");
    read.unwrap_err().to_string()
}

#[tokio::test]
async fn a_loose_filter_is_refused_until_the_index_that_the_message_names_is_there() {
    let shop = Shop::open().await;
    let lease = shop.lease("a").await;
    let items = lease.fenced(&shop.items).upsert();
    let pattern: Regex =
        serde_json::from_str(r#"{ "$regularExpression": { "pattern": "a", "options": "" } }"#).unwrap();
    for filter in [
        doc! {},
        doc! { "_id": Bson::Undefined },
        doc! { "_id": pattern },
        doc! { "_id": { "$gt": 0 } },
        doc! { "_id": { "$in": [1, 2] } },
        doc! { "$or": [one(), { "_id": 2 }] },
    ] {
        assert!(assert_refused(&items, &filter).await.contains("_id"));
    }
    let filter = doc! { "sku": "tea", "shop": "a" };
    let message = assert_refused(&items, &filter).await;
    assert!(message.contains(r#"createIndex({ "sku": 1, "shop": 1 }, { unique: true })"#), "{message}");
    assert_eq!(shop.items.count_documents(doc! {}).await.unwrap(), 1);
    assert_eq!(shop.item().await, doc! { "_id": 1, "n": 0 });

    shop.index(doc! { "key": { "sku": 1, "shop": 1 } }).await;
    assert!(items.update_one(filter, increment()).await.unwrap());
}

#[tokio::test]
async fn an_index_serves_only_the_filters_that_it_makes_unique() {
    let partial = |covered: Document| doc! { "partialFilterExpression": covered };
    let tea_and = |field: &str, condition: Bson| doc! { "sku": "tea", field: condition };
    for (options, refused, accepted) in [
        (doc! { "unique": false }, vec![tea()], vec![]),
        (
            doc! {},
            vec![doc! { "sku": ["tea"] }],
            vec![doc! { "sku": { "$in": ["tea"] } }, doc! { "sku": null }],
        ),
        (doc! { "hidden": true }, vec![], vec![tea()]),
        (
            doc! { "key": { "sku": 1, "shop": -1 } },
            vec![tea()],
            vec![doc! { "$and": [tea(), { "shop": 1 }] }],
        ),
        (doc! { "sparse": true }, vec![doc! { "sku": null }], vec![tea()]),
        (
            doc! { "key": { "sku": 1, "shop": 1 }, "sparse": true },
            vec![doc! { "sku": null, "shop": null }],
            vec![tea_and("shop", Bson::Null)],
        ),
        (doc! { "collation": { "locale": "en", "strength": 2 } }, vec![tea()], vec![doc! { "sku": 7 }]),
        (
            partial(doc! { "open": true }),
            vec![tea(), tea_and("open", false.into())],
            vec![tea_and("open", true.into()), tea_and("open", doc! { "$eq": true }.into())],
        ),
        (partial(doc! { "sku": { "$exists": true } }), vec![doc! { "sku": null }], vec![tea()]),
        (partial(doc! { "sku": { "$type": "string" } }), vec![doc! { "sku": 7 }], vec![tea()]),
        (
            partial(doc! { "n": { "$gt": 0, "$lte": 5 } }),
            vec![tea_and("n", 0.into()), tea_and("n", doc! { "$gt": 0 }.into())],
            vec![tea_and("n", 5_i64.into()), tea_and("n", doc! { "$gt": 0, "$lte": 5 }.into())],
        ),
    ] {
        let shop = Shop::open().await;
        let mut index = doc! { "key": { "sku": 1 } };
        index.extend(options);
        shop.index(index).await;
        let lease = shop.lease("a").await;
        let items = lease.fenced(&shop.items).upsert();
        for filter in &refused {
            assert_refused(&items, filter).await;
        }
        assert_eq!(shop.items.count_documents(doc! {}).await.unwrap(), 1);
        for filter in accepted {
            assert!(items.find_one(filter).await.unwrap().is_some());
        }
    }
}

#[tokio::test]
async fn an_index_counts_only_if_it_has_the_collation_of_its_collection() {
    let shop = Shop::open().await;
    shop.items.drop().await.unwrap();
    let lease = shop.lease("a").await;
    let items = lease.fenced(&shop.items).upsert();
    assert_refused(&items, &tea()).await;

    let caseless = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
    shop.client.default_database().unwrap().create_collection("items").collation(caseless).await.unwrap();
    shop.index(doc! { "name": "exact", "key": { "sku": 1 }, "collation": { "locale": "simple" } }).await;
    assert!(assert_refused(&items, &tea()).await.contains(r#""exact" has another collation"#));
    shop.index(doc! { "key": { "sku": 1 } }).await;
    assert!(items.find_one(tea()).await.unwrap().is_some());
}

#[tokio::test]
async fn a_stale_upsert_is_refused_after_the_document_has_left_a_partial_index() {
    let shop = Shop::open().await;
    shop.index(doc! { "key": { "sku": 1 }, "partialFilterExpression": { "open": true } }).await;
    let (stale, current) = shop.stale_and_current("a").await;
    let (filter, close) = (doc! { "sku": "tea", "open": true }, doc! { "$set": { "open": false } });
    current.fenced(&shop.items).upsert().update_one(filter.clone(), close).await.unwrap();
    assert_eq!(refusal(stale.fenced(&shop.items).upsert().update_one(filter, increment()).await), FENCED);
    assert_eq!(shop.items.count_documents(tea()).await.unwrap(), 1);
}

#[tokio::test]
async fn an_index_does_not_serve_the_same_namespace_on_another_server() {
    let shop = Shop::open().await;
    shop.index(doc! { "key": { "sku": 1 } }).await;
    let lease = shop.lease("a").await;
    assert_eq!(lease.fenced(&shop.items).find_one(tea()).await.unwrap(), None);
    let other = Client::with_uri_str(Topology::Standalone.fresh_uri()).await.unwrap();
    assert_refused(&lease.fenced(&other.database(&shop.items.namespace().db).collection("items")), &tea())
        .await;
}

#[tokio::test]
async fn a_call_by_id_looks_up_nothing_and_calls_by_a_unique_index_share_one_look_up() {
    let shop = Shop::open().await;
    shop.items.update_one(one(), doc! { "$set": tea() }).await.unwrap();
    shop.index(doc! { "key": { "sku": 1 } }).await;
    let (client, commands) = monitored(&shop.uri).await;
    let sent = || commands.try_iter().map(|command| command.command_name).collect::<Vec<_>>();
    let open = || -> Collection<Document> { client.default_database().unwrap().collection("items") };
    let (a, b) = (shop.lease("a").await, shop.lease("b").await);
    let read =
        async |lease: &mongo_locked::Lease, filter| lease.fenced(&open()).find_one(filter).await.unwrap();

    read(&a, doc! { "_id": 1, "n": 0 }).await;
    assert_eq!(sent(), ["hello", "findAndModify"]);
    read(&a, doc! { "_id": 2 }).await;
    assert_eq!(sent(), ["hello", "findAndModify", "find"]);
    let stamped_miss = ["hello", "findAndModify", "update", "findAndModify", "find"];
    read(&a, doc! { "_id": 1, "n": 9 }).await;
    assert_eq!(sent(), stamped_miss);

    tokio::join!(read(&a, tea()), read(&a, tea()));
    assert_eq!(sent().iter().filter(|name| *name == "listIndexes").count(), 1);
    read(&b, tea()).await;
    assert_eq!(sent(), ["hello", "findAndModify"]);
    read(&b, doc! { "sku": "tea", "n": 9 }).await;
    assert_eq!(sent(), stamped_miss);

    let mut session = client.start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    a.fenced(&open()).session(&mut session).find_one(one()).await.unwrap();
    assert_eq!(sent(), ["findAndModify"]);
}
