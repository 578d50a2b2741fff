//! Runs the sides of a comparison in turn, so that a machine's drift touches them all alike.

use super::{Bench, Result, ensure};

/// A side's part in a comparison.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The side that is judged.
    Subject,
    /// The subject is compared with the fastest of these.
    Rival,
    /// Shown beside the others, and in no ratio.
    Reference,
}

type Run<'a> = dyn Fn(&[&str]) -> Result<Vec<f64>> + 'a;

/// One way to run a suite's cases.
pub struct Side<'a> {
    name: String,
    role: Role,
    run: Box<Run<'a>>,
}

impl<'a> Side<'a> {
    /// `run` is given the selected cases, and returns the same number of figures for each, case by
    /// case. A case's first figure is the one that is compared, usually its time in seconds.
    pub fn new(
        name: impl Into<String>,
        role: Role,
        run: impl Fn(&[&str]) -> Result<Vec<f64>> + 'a,
    ) -> Self {
        Self { name: name.into(), role, run: Box::new(run) }
    }

    fn figures(&self, cases: &[&str]) -> Result<Vec<Vec<f64>>> {
        let all = (self.run)(cases)?;
        let each = all.len() / cases.len();
        ensure!(each > 0 && each * cases.len() == all.len(), "got {all:?} for {cases:?}");
        Ok(all.chunks(each).map(Vec::from).collect())
    }
}

/// The results of one case.
pub struct Row {
    /// The case's name.
    pub case: String,
    /// Each side that ran, with its role and the figures of its median round.
    pub sides: Vec<(String, Role, Vec<f64>)>,
}

impl Row {
    /// The figures of `side`, if it ran.
    pub fn figures(&self, side: &str) -> Option<&[f64]> {
        self.sides.iter().find(|(name, ..)| name == side).map(|(.., figures)| &figures[..])
    }

    /// The shortest time of a side with `role`.
    pub fn best(&self, role: Role) -> Option<f64> {
        let sides = self.sides.iter().filter(|(_, own, _)| *own == role);
        sides.map(|(.., figures)| figures[0]).min_by(f64::total_cmp)
    }

    /// How many times faster the subject is than the fastest rival.
    pub fn speed_up(&self) -> Option<f64> {
        Some(self.best(Role::Rival)? / self.best(Role::Subject)?)
    }
}

impl Bench {
    /// Runs the selected `cases` on the selected `sides`, and returns a row for each case. A side
    /// that fails is reported and left out, and the suite fails once it has printed the rest.
    pub fn measure(&self, rounds: usize, cases: &[impl AsRef<str>], sides: &[Side]) -> Vec<Row> {
        let options = &self.options;
        let cases: Vec<_> =
            cases.iter().map(AsRef::as_ref).filter(|case| options.selects_case(case)).collect();
        let mut sides: Vec<(&Side, Vec<Vec<Vec<f64>>>)> = sides
            .iter()
            .filter(|side| options.selects_side(&side.name))
            .map(|side| (side, Vec::new()))
            .collect();
        if options.list {
            let names: Vec<_> = sides.iter().map(|(side, _)| &*side.name).collect();
            cases.iter().for_each(|case| println!("{case:32} {}", names.join(" ")));
        }
        if options.list || cases.is_empty() || sides.is_empty() {
            return Vec::new();
        }
        for _ in 0..options.rounds(rounds) {
            sides.retain_mut(|(side, results)| {
                self.runs.set(self.runs.get() + 1);
                let outcome = side.figures(&cases).inspect_err(|error| {
                    eprintln!("{} failed: {error:#}", side.name);
                    self.failures.set(self.failures.get() + 1);
                });
                outcome.map(|figures| results.push(figures)).is_ok()
            });
        }
        let row = |(index, case): (usize, &&str)| {
            let medians = sides.iter().map(|(side, results)| {
                (side.name.clone(), side.role, median(results.iter().map(|round| &round[index])))
            });
            Row { case: case.to_string(), sides: medians.collect() }
        };
        cases.iter().enumerate().map(row).collect()
    }
}

fn median<'a>(rounds: impl Iterator<Item = &'a Vec<f64>>) -> Vec<f64> {
    let mut rounds: Vec<_> = rounds.collect();
    rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
    rounds[rounds.len() / 2].clone()
}
