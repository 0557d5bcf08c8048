//! The kinds of function that the attribute goes on.

use std::cell::Cell;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::rc::Rc;
use std::sync::Arc;

use a2a_cache::{KeyPart, Storable, a2a_cached, aobserve, observe};
use a2a_cache_tests::{Logs, isolated};
use async_trait::async_trait;
use futures::future::{BoxFuture, FutureExt};

use crate::{ascoped, scoped};

/// Asserts that `call` gives `expected` by running, and then from the cache.
#[track_caller]
fn caches<R: PartialEq + Debug>(expected: R, mut call: impl FnMut() -> R) {
    for hit in [false, true] {
        let (answer, report) = observe(&mut call);
        assert_eq!((&answer, report.unwrap().is_hit()), (&expected, hit));
    }
}

async fn acaches<R: PartialEq + Debug>(expected: R, mut call: impl AsyncFnMut() -> R) {
    for hit in [false, true] {
        let (answer, report) = aobserve(call()).await;
        assert_eq!((&answer, report.unwrap().is_hit()), (&expected, hit));
    }
}

fn send<F: Future + Send>(future: F) -> F {
    future
}

#[derive(KeyPart)]
struct Agent {
    base: u32,
}

impl Agent {
    #[a2a_cached]
    fn by_ref(&self, n: u32) -> u32 {
        self.base + n
    }

    #[a2a_cached(skip(self))]
    fn by_mut(&mut self, n: u32) -> u32 {
        self.base += n;
        self.base
    }

    #[a2a_cached]
    fn by_value(mut self) -> u32 {
        self.base += 1;
        self.base
    }

    #[a2a_cached]
    async fn by_arc(self: Arc<Self>, n: u32) -> u32 {
        self.base * n
    }

    #[a2a_cached]
    fn associated(n: u32) -> u32 {
        Self { base: n }.base
    }
}

#[tokio::test]
async fn methods_are_cached() {
    ascoped(async {
        let mut agent = Agent { base: 2 };
        caches(3, || agent.by_ref(1));
        caches(7, || agent.by_mut(5));
        caches(2, || Agent { base: 1 }.by_value());
        caches(4, || Agent::associated(4));
        let agent = Arc::new(agent);
        acaches(14, async || send(agent.clone().by_arc(2)).await).await;
    })
    .await;
}

trait Native: KeyPart + Sync {
    fn required(&self) -> u32;

    async fn arequired(&self) -> u32;

    #[a2a_cached]
    fn provided(&self) -> u32 {
        self.required() + 1
    }

    #[a2a_cached]
    async fn aprovided(&self) -> u32 {
        self.arequired().await + 1
    }

    #[a2a_cached]
    fn desugared(&self, n: u32) -> impl Future<Output = u32> + Send {
        async move { n + 1 }
    }
}

impl Native for Agent {
    #[a2a_cached]
    fn required(&self) -> u32 {
        self.base
    }

    #[a2a_cached]
    async fn arequired(&self) -> u32 {
        self.base
    }
}

#[tokio::test]
async fn trait_methods_and_defaults_are_cached() {
    let agent = Agent { base: 2 };
    ascoped(async {
        caches(2, || agent.required());
        caches(3, || agent.provided());
        acaches(2, async || send(agent.arequired()).await).await;
        acaches(3, async || send(agent.aprovided()).await).await;
        acaches(2, async || agent.desugared(1).await).await;
    })
    .await;
}

struct Opaque(u32);

#[async_trait]
trait Boxed: Sync {
    async fn parse(
        &self,
        text: &str,
        pair: (u32, Opaque),
        unused: Opaque,
    ) -> Result<u32, Box<dyn Error>>;

    #[a2a_cached(skip(self))]
    async fn next(&self, mut n: u32, _: &Cell<u8>) -> u32 {
        n += 1;
        n
    }
}

#[async_trait]
impl Boxed for Agent {
    #[a2a_cached(skip(opaque), key(opaque.0, self.base))]
    async fn parse(
        &self,
        text: &str,
        (n, opaque): (u32, Opaque),
        _: Opaque,
    ) -> Result<u32, Box<dyn Error>> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse::<u32>()? + self.base + n + opaque.0)
    }
}

#[tokio::test]
async fn async_trait_methods_are_cached() {
    let agent: &dyn Boxed = &Agent { base: 2 };
    let parse = async |text, n, m| agent.parse(text, (n, Opaque(m)), Opaque(0)).await.ok();
    ascoped(async {
        acaches(Some(10), async || parse("1", 3, 4).await).await;
        acaches(Some(11), async || parse("1", 4, 4).await).await;
        acaches(Some(11), async || parse("1", 3, 5).await).await;
        acaches(Some(0), async || parse("", 3, 5).await).await;
        assert_eq!(parse("x", 3, 5).await, None);
        acaches(2, async || agent.next(1, &Cell::new(0)).await).await;
    })
    .await;
}

#[test]
fn generics_lifetimes_and_impl_trait_are_kept() {
    #[a2a_cached]
    fn first<T, const N: usize>(items: &[T]) -> Vec<T>
    where
        T: KeyPart + Storable,
    {
        items[..N].to_vec()
    }

    #[a2a_cached]
    fn longest<'a>(a: &'a str, b: &'a str) -> Result<String, &'a str> {
        if a.len() == b.len() { Err(a) } else { Ok(std::cmp::max_by_key(a, b, |s| s.len()).into()) }
    }

    #[a2a_cached]
    fn show(value: impl Display + KeyPart) -> Result<String, impl Debug + PartialEq> {
        Ok::<_, ()>(value.to_string())
    }

    scoped(|| {
        caches(vec![1], || first::<_, 1>(&[1, 2]));
        caches(vec![1, 2], || first::<_, 2>(&[1, 2]));
        let local = String::from("long");
        caches(Ok(local.clone()), || longest(&local, "a"));
        caches("long".to_owned(), || show(&local).unwrap());
    });
}

#[test]
fn argument_patterns_are_kept() {
    struct State<T>(T);

    #[a2a_cached(skip(opaque))]
    fn sum(
        mut a: u32,
        (b, [c, ..], _): (u32, [u32; 2], Opaque),
        &(d, _): &(u32, u32),
        Agent { base: mut e }: Agent,
        State(opaque): State<Opaque>,
        r#type: &mut u32,
        #[cfg(any())] absent: Missing,
    ) -> u32 {
        a += opaque.0;
        e += *r#type;
        a + b + c + d + e
    }

    let call =
        |n| sum(1, (2, [n, 0], Opaque(0)), &(4, 0), Agent { base: 5 }, State(Opaque(6)), &mut 7);
    scoped(|| {
        caches(28, || call(3));
        caches(29, || call(4));
    });
}

#[tokio::test]
async fn recursion_reuses_inner_answers() {
    #[a2a_cached]
    fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            return n;
        }
        fibonacci(n - 1) + fibonacci(n - 2)
    }

    #[a2a_cached]
    fn depth(n: u32) -> u32 {
        if n == 0 { 0 } else { depth(n - 1) + 1 }
    }

    #[a2a_cached]
    async fn afibonacci(n: u64) -> u64 {
        if n < 2 {
            n
        } else {
            Box::pin(afibonacci(n - 1)).await + Box::pin(afibonacci(n - 2)).await
        }
    }

    #[a2a_cached]
    fn boxed(n: u64) -> BoxFuture<'static, u64> {
        async move { if n < 2 { n } else { boxed(n - 1).await + boxed(n - 2).await } }.boxed()
    }

    ascoped(async {
        caches(2_880_067_194_370_816_120, || fibonacci(90));
        caches(1000, || depth(1000));
        acaches(2_880_067_194_370_816_120, async || afibonacci(90).await).await;
        acaches(2_880_067_194_370_816_120, async || boxed(90).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_future_is_send_if_it_was_and_need_not_be() {
    #[derive(KeyPart)]
    struct NotSync(Cell<u32>);

    impl NotSync {
        #[a2a_cached(tags(format!("n:{}", self.0.get())))]
        async fn read(&mut self, other: Cell<u32>) -> Result<u32, Rc<str>> {
            tokio::task::yield_now().await;
            Ok(self.0.get() + other.get())
        }
    }

    #[a2a_cached]
    async fn local(n: Rc<u32>) -> u32 {
        tokio::task::yield_now().await;
        *n
    }

    ascoped(async {
        acaches(Ok(3), async || send(NotSync(Cell::new(1)).read(Cell::new(2))).await).await;
        acaches(1, async || local(Rc::new(1)).await).await;
    })
    .await;
}

#[test]
fn instrument_works_above_and_below() {
    #[tracing::instrument]
    #[a2a_cached]
    fn above(n: u32) -> u32 {
        tracing::info!("ran");
        n
    }

    #[a2a_cached]
    #[tracing::instrument(skip(m))]
    async fn below((n, m): (u32, u32), _: Opaque) -> Result<u32, std::fmt::Error> {
        tracing::info!("ran");
        Ok(n + m)
    }

    #[async_trait]
    trait Traced {
        #[tracing::instrument(skip(self))]
        #[a2a_cached(skip(self))]
        async fn boxed_above(&self, n: u32) -> u32 {
            tracing::info!("ran");
            n
        }

        #[a2a_cached(skip(self))]
        #[tracing::instrument(skip(self))]
        async fn boxed_below(&self, n: u32) -> u32 {
            tracing::info!("ran");
            n
        }
    }

    impl Traced for Opaque {}

    isolated(&[], || {
        let logs = Logs::capture();
        caches(1, || above(1));
        futures::executor::block_on(async {
            acaches(Ok(3), async || below((1, 2), Opaque(0)).await).await;
            acaches(1, async || Opaque(0).boxed_above(1).await).await;
            acaches(1, async || Opaque(0).boxed_below(1).await).await;
        });
        for name in ["above", "below", "boxed_above", "boxed_below"] {
            let line = format!("INFO {name}{{n=1}}: core::forms: ran");
            assert_eq!(logs.text().matches(&line).count(), 1, "{}", logs.text());
        }
    });
}

#[test]
fn it_works_from_a_declarative_macro_and_under_another_crate_name() {
    use a2a_cache as renamed;

    const AGENT: &str = "constant";

    macro_rules! handler {
        ($name:ident($argument:ident: $type:ty), $ttl:expr, $body:expr) => {
            #[a2a_cached(agent_id = AGENT, ttl = $ttl, crate = renamed)]
            fn $name($argument: $type) -> usize {
                $body
            }
        };
    }

    handler!(length(text: &str), "1m", text.len());
    scoped(|| {
        caches(2, || length("ab"));
        assert_eq!(observe(|| length("ab")).1.unwrap().key.unwrap().agent(), AGENT);
    });
}
