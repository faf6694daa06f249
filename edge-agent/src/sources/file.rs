//! The `file` source: finds the files that match, and gives each a follower.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use edge_state::{FileMark, Intake};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::feed::{Context, Feed};
use super::follower::{FileKey, Follower, Scan, created_ns};

const SCAN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_FILES: usize = 10_000;
/// Marks are kept for this many files that are out of sight, in case they come back.
const MAX_ABSENT_MARKS: usize = 256;
/// A bounded run reads this many files at a time, however many there are.
const BOUNDED_FILES: usize = 16;

/// With `bounded`, reads the files that are there now to their end. Returns whether all could be read.
pub async fn run(context: Arc<Context>, glob: String, bounded: bool) -> bool {
    let name = context.source.name.clone();
    let Ok(mut idle_marks) = context.committer.call(move |store| store.file_marks(&name)).await else { return false };
    let mut next_id = idle_marks.iter().map(|mark| mark.id + 1).max().unwrap_or(0);
    let (scans, mut followers, mut followed) =
        (watch::Sender::<Scan>::default(), JoinSet::new(), HashSet::<FileKey>::new());
    let (mut errors, mut complete) = (HashMap::new(), true);
    while !context.orders().stop {
        let mut found = super::matching(&glob).await;
        found.retain(|(_, metadata)| metadata.is_file());
        // Oldest first, so that rotated files come before the current one.
        found.sort_by_key(|(_, metadata)| metadata.modified().ok());
        context.stats.update(|figures| figures.file_bytes.1 = found.iter().map(|(_, metadata)| metadata.len()).sum());
        scans.send_replace(found.iter().map(|(_, metadata)| (metadata.dev(), metadata.ino())).collect());
        errors.retain(|key, _| scans.borrow().contains(key));
        if bounded && found.is_empty() {
            context.stats.failed(&mut None, format_args!("no file matches {glob}"));
        }
        for (path, metadata) in found {
            let key = (metadata.dev(), metadata.ino());
            if followed.contains(&key) {
                continue;
            }
            if bounded && followers.len() >= BOUNDED_FILES {
                complete &= matches!(followers.join_next().await, Some(Ok((_, _, true))));
            }
            let same = |mark: &FileMark| (mark.inode, mark.created) == (metadata.ino(), created_ns(&metadata));
            let opened = match followers.len() {
                ..MAX_FILES => Follower::open(&path, key),
                _ => Err(std::io::Error::other(format!("more than {MAX_FILES} files match"))),
            };
            match opened {
                Ok(file) => {
                    let mark = idle_marks.iter().position(same).map(|index| idle_marks.swap_remove(index));
                    next_id += 1;
                    let mark = mark.unwrap_or_else(|| Follower::first_mark(next_id, &path, &metadata));
                    followed.insert(key);
                    followers.spawn(Follower::run(
                        context.clone(),
                        file,
                        key,
                        mark,
                        (!bounded).then(|| scans.subscribe()),
                    ));
                }
                Err(error) => {
                    context.stats.failed(errors.entry(key).or_default(), format_args!("{}: {error}", path.display()));
                    complete = false;
                }
            }
        }
        forget_oldest(&context, &mut idle_marks, &scans).await;
        if bounded {
            break;
        }
        context.unless_stopped(sleep(SCAN_INTERVAL)).await;
        while let Some(Ok((key, mark, _))) = followers.try_join_next() {
            followed.remove(&key);
            idle_marks.extend(Some(mark).filter(|mark| !mark.gone));
        }
    }
    followers.join_all().await.into_iter().all(|(_, _, read)| read) && complete
}

async fn forget_oldest(context: &Context, marks: &mut Vec<FileMark>, scans: &watch::Sender<Scan>) {
    if marks.len() <= MAX_ABSENT_MARKS {
        return;
    }
    let present: HashSet<u64> = scans.borrow().iter().map(|(_, inode)| *inode).collect();
    marks.sort_by_key(|mark| (!present.contains(&mark.inode), std::cmp::Reverse(mark.id)));
    let keep = marks.iter().filter(|mark| present.contains(&mark.inode)).count() + MAX_ABSENT_MARKS;
    let mut feed = Feed::new(context, None);
    for mark in marks.split_off(keep.min(marks.len())) {
        let mut chunk = Intake::new(context.origin(&mark.path), 0, None).empty_chunk(0);
        chunk.file_mark = Some(FileMark { gone: true, ..mark });
        feed.submit(chunk, false).await;
    }
}
