//! What commit cfc3ae8 stored for arguments of users' own types is found by the same calls today.

mod handlers;

use std::fs;
use std::path::Path;

use a2a_cache::{Mode, Source};
use a2a_cache_tests::{files_in, patient};

use self::handlers::{Who, call_all, is_org};

#[test]
fn entries_and_recordings_keep_their_keys_and_answer_no_other_argument() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("backends/golden/keys-cfc3ae8");
    for (name, mode) in [("entries", Mode::Normal), ("recordings", Mode::Replay)] {
        let (folder, files) = (tempfile::tempdir().unwrap(), files_in(&golden.join(name)));
        assert!(files.values().any(|file| file.contains("\"witness\"")));
        for (path, text) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let cache = patient(&format!("dir://{}", folder.path().display())).mode(mode);
        cache.build().unwrap().scope(|| {
            assert_eq!(call_all(), [Source::Shared; 6]);
            assert!(mode == Mode::Replay || (!is_org(&Who::User(7)) && is_org(&Who::Org(7))));
        });
    }
}
