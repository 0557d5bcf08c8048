//! The line that says why a request ran its executor.

use a2a::{Part, TaskState};
use a2a_cache::CacheManager;
use a2a_cache::server::CachedRun;
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::{Logs, isolated};
use a2a_server::ExecutorContext;
use futures::{StreamExt, stream};

use crate::bearer;
use crate::executor::{cached, say, sdk};
use crate::layer::{Script, sent};

#[test]
fn a_request_that_runs_again_says_why() {
    let executor = Script(|context: ExecutorContext| {
        let asked = context.message.as_ref().unwrap().text().unwrap();
        let (text, state) = match asked {
            "fail" => (String::new(), TaskState::Failed),
            "link" => (context.task_id.clone(), TaskState::Completed),
            "large" => ("x".repeat(5000), TaskState::Completed),
            _ => (String::new(), TaskState::Completed),
        };
        if asked == "private" {
            CachedRun::of(&context).do_not_cache();
        }
        let events =
            [chunk(&context, "a", vec![Part::text(text)], false), status(&context, state, "")];
        stream::iter(events).map(Ok).boxed()
    });
    isolated(&[], || {
        let (logs, cache) =
            (Logs::capture(), CacheManager::builder().size_limit(4000).build().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let is_safe =
            |context: &ExecutorContext| context.message.as_ref().unwrap().text() != Some("pay");
        let handler = sdk(cached(executor).cache(&cache).cache_if(is_safe));
        for (asked, cause) in [
            ("pay", "Bypassed"),
            ("fail", "NotStorable(Unfinished)"),
            ("link", "NotStorable(ShowsIds)"),
            ("large", "NotStorable(TooLarge)"),
            ("private", "NotStorable(DoNotCache)"),
        ] {
            let send = || _ = runtime.block_on(sent(&handler, &bearer("alice"), say(asked)));
            send();
            assert_eq!(logs.causes(send), [cause]);
        }
    });
}
