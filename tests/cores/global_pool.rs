//! A process has one global pool, so no other test in this binary may use it in-process.

use ragtag::{Error, Job};

#[test]
fn the_global_pool_is_taken_once_and_a_private_pool_lives_beside_it() -> ragtag::Result<()> {
    let global = Job::builder().cores(1).init()?;
    assert_eq!(rayon::current_num_threads(), 1);
    assert!(ragtag::worker().is_none() && global.install(ragtag::worker).is_some());

    let error = ragtag::init().expect_err("the global pool is taken");
    assert!(matches!(error, Error::GlobalPoolInUse) && error.to_string().contains("private_pool"));

    // A job that starts on a pinned worker still sees the whole process's cores.
    let private_job = || Job::builder().private_pool().init();
    let private = global.install(private_job)?;
    assert_eq!(private.cluster().total_cores(), private_job()?.cluster().total_cores());

    let thread = || std::thread::current().id();
    assert_ne!(private.install(thread), global.install(thread));
    assert_eq!(private.install(|| global.install(thread)), global.install(thread));
    private.finish()?;
    global.finish()
}
