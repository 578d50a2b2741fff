use std::thread::sleep;
use std::time::Duration;

use ragtag::testing::cluster;

#[test]
fn loops_teach_every_rank_the_same_speeds() {
    let speeds = cluster(&[2, 2], |job| {
        assert_eq!(job.measured_partition(100), job.partition(100));
        job.barrier().unwrap();
        let pause = Duration::from_millis([2, 100][job.rank()]);
        job.par_range(0..200).for_each(|_| sleep(pause)).unwrap();
        assert!(job.measured_partition(100).range(0).len() > 60);
        job.speeds()
    });
    assert_eq!(speeds[0], speeds[1]);
}

/// The steps' times are modelled: `seconds_per_item` on each rank.
fn balance(
    job: &ragtag::Job,
    mut partition: ragtag::Partition,
    seconds_per_item: &[f64],
    steps: usize,
) -> Vec<Vec<usize>> {
    let (mut balancer, mut moves) = (job.balancer(&partition), Vec::new());
    for _ in 0..steps {
        let time =
            Duration::from_secs_f64(partition.local().len() as f64 * seconds_per_item[job.rank()]);
        if let Some(better) = balancer.step(time).unwrap() {
            moves.push(better.counts());
            partition = better;
        }
    }
    moves
}

#[test]
fn the_balancer_moves_once_to_the_ideal_and_stays() {
    cluster(&[1, 1, 2], |job| {
        assert_eq!(balance(job, job.partition(900), &[0.1, 0.4, 0.1], 10), [[400, 100, 400]]);
        assert_eq!(balance(job, job.partition(900), &[0.1, 0.4, 0.1], 200).len(), 1);
        assert!(balance(job, job.partition(900), &[2e-7, 2e-7, 1e-7], 2000).is_empty());
    });
}

#[test]
fn the_balancer_keeps_the_alignment_and_the_memory_cap() {
    cluster(&[1, 1], |job| {
        let bytes_per_item = (job.cluster().nodes()[0].memory / 650) as usize;
        let partition =
            job.partition(1000).aligned(100).unwrap().within_memory(bytes_per_item).unwrap();
        assert_eq!(balance(job, partition, &[0.1, 0.9], 100), [[600, 400]]);
    });
}
