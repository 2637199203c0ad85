//! The attribute beside other macros.

use async_trait::async_trait;
use mongo_locked::{Error, Locks, mongo_locked};
use tracing::instrument;

use crate::scene::{Scene, held};

/// Not `Send`, though the futures of `#[async_trait]` must be.
type Failure = Box<dyn std::error::Error>;

#[async_trait]
trait Service: Sync {
    async fn required(&mut self, id: String, pair: (u8, u8)) -> Result<u8, Failure>;

    #[mongo_locked("service:provided")]
    async fn provided(&self) -> Result<(), Error> {
        held("service:provided")
    }
}

struct Shop {
    locks: Locks,
    calls: u8,
}

#[async_trait]
impl Service for Shop {
    #[instrument(skip_all)]
    #[mongo_locked("service:{self.calls}:{id}:{a}", locks = self.locks, lease = lease)]
    async fn required(&mut self, id: String, (a, b): (u8, u8)) -> Result<u8, Failure> {
        tokio::task::yield_now().await;
        held(lease.name())?;
        assert_eq!(lease.name(), "service:0:x:1");
        self.calls += b;
        Ok(self.calls)
    }
}

#[tokio::test]
async fn async_trait_methods_hold_the_lock_while_they_run() {
    let scene = Scene::by_default();
    let service: &mut dyn Service = &mut Shop { locks: scene.locks.clone(), calls: 0 };
    assert_eq!(service.required("x".to_owned(), (1, 2)).await.unwrap(), 2);
    assert!(!scene.is_held("service:0:x:1"));
    service.provided().await.unwrap();
}

#[tokio::test]
async fn instrument_works_above_and_below() {
    fn span() -> Result<&'static str, Error> {
        held("instrument:1").map(|()| tracing::Span::current().metadata().unwrap().name())
    }

    #[instrument(ret, err)]
    #[mongo_locked("instrument:{id}")]
    async fn above(id: u8) -> Result<&'static str, Error> {
        span()
    }

    #[mongo_locked("instrument:{id}")]
    #[instrument(ret, err)]
    async fn below(id: u8) -> Result<&'static str, Error> {
        span()
    }

    #[instrument]
    #[mongo_locked("instrument:{id}")]
    fn sync(id: u8) -> Result<&'static str, Error> {
        span()
    }

    Scene::by_default();
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let spans = [above(1).await, below(1).await, sync(1)].map(Result::unwrap);
    assert_eq!(spans, ["above", "below", "sync"]);
}

#[test]
fn tokio_main_works_above_and_below() {
    #[tokio::main(flavor = "current_thread")]
    #[mongo_locked("main")]
    async fn above() -> Result<(), Error> {
        tokio::task::yield_now().await;
        held("main")
    }

    #[mongo_locked("main")]
    #[tokio::main(flavor = "current_thread")]
    async fn below() -> Result<(), Error> {
        tokio::task::yield_now().await;
        held("main")
    }

    Scene::by_default();
    above().and(below()).unwrap();
}

#[tokio::test]
#[mongo_locked("test:above", locks = Scene::by_default().locks)]
async fn tokio_test_works_above() -> Result<(), Error> {
    held("test:above")
}

#[mongo_locked("test:below", locks = Scene::by_default().locks)]
#[tokio::test]
async fn tokio_test_works_below() -> Result<(), Error> {
    held("test:below")
}

#[test]
fn macro_rules_can_supply_any_part() {
    macro_rules! job {
        ($name:literal, $ttl:expr, $lease:ident, $parameter:ident, $output:ty, $body:block) => {
            #[mongo_locked($name, ttl = $ttl, lease = $lease)]
            fn job($parameter: u8, hidden: u8) -> $output $body
        };
    }

    job!("rules:{id}:{hidden}", 60, mine, id, Result<String, Error>, { Ok(format!("{} {id}", mine.name())) });

    Scene::by_default();
    assert_eq!(job(1, 2).unwrap(), "rules:1:2 1");
}

#[test]
fn the_expansion_leans_on_no_name_in_scope() {
    #[no_implicit_prelude]
    mod bare {
        use ::mongo_locked as renamed;

        #[renamed::mongo_locked("bare:{__call}", crate = renamed, ttl = 60)]
        pub fn job(__call: u8, __returns: u8) -> renamed::Result<u8> {
            crate::scene::held("bare:1").map(|()| 3)
        }
    }

    Scene::by_default();
    assert_eq!(bare::job(1, 2).unwrap(), 3);
}
