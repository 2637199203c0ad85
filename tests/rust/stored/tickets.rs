//! Tickets, their counter and their front as they are stored.

use mongodb::bson::doc;

use super::Stored;

#[tokio::test]
async fn tickets_keep_their_meaning() {
    let stored = Stored::with("tickets.json").await;
    let locks = stored.connect().await;
    let renew = doc! { "$currentDate": { "renewedAt": true } };
    stored.documents.update_one(doc! { "pid": 42 }, renew).await.unwrap();
    assert_eq!(locks.inspect("crowded").await.unwrap().queued, 1, "the other ticket has been returned");

    // There is room for both, so the newcomer draws the next number and need not wait for the other to look.
    assert!(locks.lock("crowded").acquire().await.unwrap().token() > 1_800_000_000_000_000);
    let next = doc! { "_id": { "lock": "crowded", "ticket": 1_800_000_000_000_002_i64 } };
    assert_eq!(stored.documents.count_documents(next).await.unwrap(), 1);
}

#[tokio::test]
async fn the_note_of_a_refused_join_makes_the_next_caller_take_a_ticket() {
    let stored = Stored::with("tickets.json").await;
    let locks = stored.connect().await;
    assert_eq!(locks.inspect("refused").await.unwrap().queued, 0);

    assert!(locks.lock("refused").acquire().await.unwrap().token() > 1_800_000_000_000_000);
    let tickets = doc! { "_id.lock": "refused", "_id.ticket": { "$exists": true } };
    assert_eq!(stored.documents.count_documents(tickets).await.unwrap(), 1);
}
