//! How a lock gets its name.

use mongo_locked::{Error, ErrorKind, mongo_locked};

use crate::scene::{Scene, kind};

const PREFIX: &str = "names";

struct Order {
    id: u32,
    r#type: (char, char),
}

struct Shop {
    tenant: String,
}

/// The name that a function gets from the attribute's first argument.
macro_rules! name_of {
    ($name:expr, ($($parameters:tt)*), $($arguments:expr),*) => {{
        #[mongo_locked($name, lease = lease)]
        fn job($($parameters)*) -> Result<String, Error> {
            Ok(lease.name().to_owned())
        }
        Scene::by_default();
        job($($arguments),*)
    }};
}

#[test]
fn a_template_reads_parameters_fields_and_constants() {
    let order = || Order { id: 7, r#type: ('a', 'b') };
    let names = [
        (name_of!("order:{order.id}", (order: &Order), &order()), "order:7"),
        (name_of!("{order.type.1}/{type}", (order: Order, r#type: u8), order(), 3), "b/3"),
        (name_of!("{PREFIX}:{id:04}:{text:?}", (id: u8, text: &str), 5, "x"), "names:0005:\"x\""),
        (name_of!("{{订单}}:{id}{id}", (id: u8), 1), "{订单}:11"),
        (name_of!("pattern:{id}", (Order { id, .. }: Order), order()), "pattern:7"),
        (name_of!("pair:{a}{b}", (&(a, _): &(u8, u8), [b]: [u8; 1]), &(1, 2), [3]), "pair:13"),
    ];
    for (name, expected) in names {
        assert_eq!(name.unwrap(), expected);
    }
}

#[test]
fn a_name_can_be_a_constant_or_an_expression() {
    assert_eq!(name_of!(PREFIX, (),).unwrap(), "names");
    assert_eq!(name_of!(concat!("{", "kept}"), (),).unwrap(), "{kept}");
    assert_eq!(name_of!(key, (key: String), "owned".to_owned()).unwrap(), "owned");
    assert_eq!(name_of!(format!("sum:{}", a + 1), (a: u8), 1).unwrap(), "sum:2");
}

#[test]
fn a_bad_name_is_refused_at_run_time() {
    for name in [String::new(), "x".repeat(513)] {
        assert_eq!(kind(name_of!("{name}", (name: &str), &name)), Some(ErrorKind::InvalidArgument));
    }
}

#[test]
fn a_constant_that_looks_like_a_template_is_refused() {
    const ORDER: &str = "order:{id}";
    const JSON: &str = "{\"order\":{}}";

    let error = name_of!(ORDER, (id: u8), 1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.to_string().contains("{id} is not filled in"), "{error}");
    assert_eq!(name_of!(JSON, (id: u8), 1).unwrap(), JSON);
    assert_eq!(name_of!("{ORDER}", (id: u8), 1).unwrap(), ORDER);
}

impl Shop {
    #[mongo_locked("{self.tenant}:{order.id}", lease = lease)]
    async fn capture(&self, order: &Order) -> Result<String, Error> {
        Ok(lease.name().to_owned())
    }
}

#[tokio::test]
async fn a_method_reads_self() {
    Scene::by_default();
    let shop = Shop { tenant: "acme".to_owned() };
    assert_eq!(shop.capture(&Order { id: 9, r#type: ('a', 'b') }).await.unwrap(), "acme:9");
}
