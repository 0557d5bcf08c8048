//! A task of the Node package reads as missing, or moves into our format unchanged.

#![no_main]

use a2a_cache::a2a_server::TaskStore;
use a2a_cache_fuzz::{empty_store, fuzz, golden, json, redis};
use serde_json::{Value, from_value, json};

fn seeds() -> Vec<String> {
    let [wire, internal]: [Value; 2] = ["js-0.3.json", "js-1.x.json"].map(|f| golden("server", f));
    let mut asking = internal.clone();
    (asking["status"]["state"], asking["history"]) = (json!(6), json!([]));
    asking["artifacts"][0]["parts"][3]["content"]["value"] = json!({"type": "Buffer", "data": [1]});
    [wire, internal, asking].map(|task| task.to_string()).into()
}

async fn check(input: &[u8]) {
    let stored: Value = serde_json::from_slice(input).unwrap_or_default();
    let (store, id) = (empty_store(), stored["id"].as_str().unwrap_or_default());
    redis(redis::pipe().set(format!("a2a:task:{}", id.replace('{', "")), input));
    let Some(task) = store.get(id).await.unwrap() else { return };

    store.update(task.clone()).await.unwrap();
    let listed = store.list(&from_value(json!({"includeArtifacts": true})).unwrap()).await;
    assert_eq!(json(&listed.unwrap().tasks), json(&[task]));
}

fuzz!(seeds, check);
