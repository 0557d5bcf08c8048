//! Arguments are dropped in the order that they would be without the attribute.

use std::sync::Mutex;

use a2a_cache::{KeyPart, a2a_cached};
use async_trait::async_trait;

use crate::ascoped;

static DROPPED: Mutex<String> = Mutex::new(String::new());

#[derive(KeyPart)]
struct Noisy(char);

impl Drop for Noisy {
    fn drop(&mut self) {
        DROPPED.lock().unwrap().push(self.0);
    }
}

macro_rules! handlers {
    ($name:ident $(#[$attribute:meta])?) => {
        #[derive(KeyPart)]
        struct $name(Noisy);

        impl $name {
            $(#[$attribute])?
            fn sync(self, a: Noisy, _: Noisy, (_c, _): (Noisy, Noisy), e: Noisy) -> bool {
                if self.0.0 == '?' {
                    drop((e, a));
                }
                true
            }

            $(#[$attribute])?
            async fn native(self, a: Noisy, _: Noisy, (_c, _): (Noisy, Noisy), e: Noisy) -> bool {
                if self.0.0 == '?' {
                    drop((e, a));
                }
                true
            }
        }

        #[async_trait]
        impl Boxed for $name {
            $(#[$attribute])?
            async fn boxed(self, _a: Noisy, _: Noisy, _c: Noisy) -> bool {
                true
            }
        }

        impl $name {
            async fn drops() -> String {
                let n = Noisy;
                Self(n('s')).sync(n('a'), n('b'), (n('c'), n('d')), n('e'));
                Self(n('s')).native(n('a'), n('b'), (n('c'), n('d')), n('e')).await;
                Self(n('s')).boxed(n('a'), n('b'), n('c')).await;
                std::mem::take(&mut DROPPED.lock().unwrap())
            }
        }
    };
}

#[async_trait]
trait Boxed {
    async fn boxed(self, a: Noisy, b: Noisy, c: Noisy) -> bool;
}

handlers!(Bare);
handlers!(Cached #[a2a_cached]);

#[tokio::test]
async fn arguments_drop_in_the_same_order_on_a_miss_and_on_a_hit() {
    let expected = Bare::drops().await;
    ascoped(async {
        assert_eq!(Cached::drops().await, expected, "miss");
        assert_eq!(Cached::drops().await, expected, "hit");
    })
    .await;
}
