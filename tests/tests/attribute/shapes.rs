use mongo_locked::{Error, Locks, mongo_locked};

#[mongo_locked("a:{id}", ttl = 60, locks = locks, lease = lease, wait = forever)]
async fn first(locks: &Locks, id: u32) -> Result<String, Error> {
    Ok(lease.name().to_owned())
}

#[mongo_locked("b", ttl = "1.5s", locks = locks, or_else = |_| 0, every = "1h", max_hold = 9)]
fn second(locks: &Locks) -> u32 {
    1
}

#[tokio::test]
async fn runs() {
    let locks = Locks::connect("memory://").await.unwrap();
    assert_eq!(first(&locks, 1).await.unwrap(), "a:1");
    assert_eq!([second(&locks), second(&locks)], [1, 0]);
}
