//! What `ragtag` does when it has started itself as the ranks of a job.

use std::io::{self, Write};

use clap::Subcommand;
use ragtag::launch::{self, Failure};

#[derive(Subcommand)]
pub enum Agent {
    /// Join the job, and print its cluster on rank 0.
    Table {
        #[arg(long)]
        json: bool,
    },
    /// Test every pair of ranks, and print the table if all can connect.
    Reach,
    /// Print who occupies the cores of each rank's host.
    Cores {
        #[arg(long)]
        json: bool,
    },
    /// Claim cores, print their rankfile, and hold them until stdin ends.
    Hold,
    /// Run a farm's tasks.
    Farm { version: u32, cores_per_task: usize },
}

impl Agent {
    pub fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Table { json } => print_table(json),
            Self::Cores { json } => crate::cores::print(json),
            Self::Farm { version, cores_per_task } => ragtag::farm::serve(version, cores_per_task),
            Self::Hold => crate::rankfile::act_as_agent(),
            Self::Reach => match launch::test_reach()? {
                (rank, problems) if problems.is_empty() => {
                    if rank == 0 {
                        writeln!(io::stdout(), "network: every pair of these ranks can connect")?;
                    }
                    print_table(false)
                }
                (0, problems) => Err(Failure { status: 1, problems }),
                _ => Ok(()),
            },
        }
    }
}

fn print_table(json: bool) -> Result<(), Failure> {
    // Each host may have its own build of the command.
    let job = ragtag::Job::builder().mixed_builds(true).init()?;
    if job.rank() == 0 {
        let text = match json {
            true => serde_json::to_string_pretty(job.cluster()).map_err(io::Error::from)?,
            false => job.cluster().to_string(),
        };
        writeln!(io::stdout(), "{text}")?;
    }
    Ok(job.finish()?)
}
