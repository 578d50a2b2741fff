//! Before any task starts: hears what each node has, and has each check what it is to do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::Farm;
use super::crew::{Crew, Event};
use super::place::{Layout, Places};
use super::protocol::{Briefing, Duty, News, Order};
use super::recipe::name_of_copy;
use super::summary::Tally;
use crate::error::notice;
use crate::launch::{Failure, Plan};

/// Gives the farm's slots, with every node that is left ready for its first task.
pub(super) fn muster(
    farm: &Farm,
    plan: &Plan,
    places: &Places,
    crew: &mut Crew,
    nodes: &mut [Tally],
) -> Result<Layout, Failure> {
    let hellos = answers(crew, nodes, |news| match news {
        News::Hello { cores, slots } => Some((cores, slots)),
        _ => None,
    })?;
    let most = hellos.values().map(|(cores, _)| *cores).max().unwrap_or(0);
    if most < farm.cores_per_task {
        let wanted = farm.cores_per_task;
        return Err(Failure::new(format!(
            "--cores-per-task {wanted}: the largest node has {most}"
        )));
    }
    let mut offers = vec![Vec::new(); nodes.len()];
    for (node, (cores, slots)) in hellos {
        (nodes[node].cores, offers[node]) = (cores, slots);
    }
    let layout = Layout::new(offers, places, farm.tasks.count()).map_err(Failure::new)?;

    let has_duty =
        |node: usize| layout.by_node[node].iter().any(|&at| layout.slots[at].duty != Duty::Unused);
    for node in crew.present() {
        let mut recipe = farm.recipe.clone();
        if let Some(program) = farm.staged_program().filter(|_| plan.is_remote(node)) {
            recipe.words[0] = Path::new(".").join(name_of_copy(program)).into();
        }
        let duties = layout.by_node[node].iter().map(|&at| layout.slots[at].duty).collect();
        crew.order(node, &Order::Prepare(Box::new(Briefing { recipe, duties })));
    }
    let folders = answers(crew, nodes, |news| match news {
        News::Ready(folder) => Some(folder),
        _ => None,
    })?;
    let here = std::env::current_dir()?;
    let is_here = |folder: &OsString| Path::new(folder).canonicalize().is_ok_and(|it| it == here);
    let mut astray = None;
    for (node, folder) in folders.into_iter().filter(|(node, _)| has_duty(*node)) {
        let name = &nodes[node].name;
        let folder = folder.map_err(|problem| Failure::new(format!("{name}: {problem}")))?;
        astray = astray.or((!is_here(&folder)).then_some((name, folder)));
    }
    if let Some((name, folder)) = astray.filter(|_| farm.options.stage.is_none()) {
        notice(format!(
            "tasks on {name} run in {}, not in {}",
            folder.to_string_lossy(),
            here.display()
        ));
    }
    Ok(layout)
}

/// Waits until each agent has given an answer, or is gone.
fn answers<T>(
    crew: &mut Crew,
    nodes: &mut [Tally],
    answer_in: impl Fn(News) -> Option<T>,
) -> Result<BTreeMap<usize, T>, Failure> {
    crew.flush();
    let (mut answers, mut present) = (BTreeMap::new(), crew.present().len());
    while answers.len() < present {
        match crew.next(Duration::MAX) {
            Some(Event::News(node, news)) => {
                answers
                    .extend(news.into_iter().find_map(|it| answer_in(it.0)).map(|it| (node, it)));
            }
            Some(Event::Gone(node, reason)) => {
                notice(format!("{} takes no part: {reason}", nodes[node].name));
                nodes[node].is_lost = true;
                answers.remove(&node);
                present -= 1;
            }
            Some(Event::Signal(failure) | Event::Trouble(failure)) => return Err(failure),
            Some(Event::Written) | None => {}
        }
    }
    if answers.is_empty() {
        Err(Failure::new("no node is left to run the tasks"))
    } else {
        Ok(answers)
    }
}
