//! The cores of a machine, read from hwloc. No other file sees hwloc's types.

use std::env;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use hwlocality::Topology;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

/// The largest machines take a few megabytes.
const MAX_XML_BYTES: u64 = 64 << 20;

type Loaded<T> = Result<T, Box<dyn Error>>;

/// A physical core.
#[derive(Clone, Debug, Default)]
pub(crate) struct Core {
    /// The number of its first hardware thread, allowed or not. All processes agree on it.
    pub(crate) id: usize,
    /// hwloc's logical index.
    pub(crate) logical: usize,
    /// The logical index within its package.
    pub(super) in_package: usize,
    /// The hardware threads that this process may use, at least one.
    pub(crate) cpus: Vec<usize>,
    /// Lower is faster.
    pub(super) kind: usize,
    pub(super) package: usize,
    pub(super) numa_node: usize,
}

/// What the cpuset and the affinity mask leave of a machine.
#[derive(Debug)]
pub(crate) struct Machine {
    /// At least one: the fastest kind first, and within a kind, neighbours together.
    pub(crate) cores: Vec<Core>,
    /// How many the whole machine has.
    pub(super) all_cores: usize,
    pub(super) cpu_model: Option<String>,
    /// In bytes. A model need not give it.
    pub(super) memory: Option<u64>,
    pub(super) modelled: bool,
}

impl Machine {
    /// A model with one package of like cores.
    pub(super) fn simulated(cores: usize) -> Self {
        let core = |id| Core { id, logical: id, in_package: id, cpus: vec![id], ..Core::default() };
        Self {
            cores: (0..cores).map(core).collect(),
            all_cores: cores,
            cpu_model: None,
            memory: None,
            modelled: true,
        }
    }

    /// This machine, or the model that hwloc's variables name.
    pub(super) fn load() -> Loaded<Self> {
        // Left to itself, hwloc answers a bad model with the real machine.
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let Some(description) = variable("HWLOC_SYNTHETIC") {
            Self::from_synthetic(&description.to_string_lossy()).map_err(|_| {
                let expected = "a topology such as \"pack:2 core:4 pu:2\"";
                format!("HWLOC_SYNTHETIC is {description:?}, but must be {expected}").into()
            })
        } else if let Some(path) = variable("HWLOC_XMLFILE") {
            Self::from_xml(Path::new(&path))
                .map_err(|cause| format!("cannot use HWLOC_XMLFILE {path:?}: {cause}").into())
        } else {
            Self::from_system()
                .map_err(|cause| format!("cannot find the machine's cores: {cause}").into())
        }
    }

    pub(super) fn from_synthetic(description: &str) -> Loaded<Self> {
        Self::build(Topology::builder().from_synthetic(description)?)
    }

    pub(super) fn from_xml(path: &Path) -> Loaded<Self> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err("it is not a regular file".into());
        }
        let mut text = String::new();
        if File::open(path)?.take(MAX_XML_BYTES).read_to_string(&mut text)? as u64 == MAX_XML_BYTES
        {
            return Err(format!("it is larger than {} MiB", MAX_XML_BYTES >> 20).into());
        }
        // hwloc's built-in parser takes the file only as hwloc wrote it.
        let text = text.trim_start_matches('\u{feff}').trim_start().replace('\r', "");
        // It also crashes on some files that were cut short.
        let builder = text.contains("</topology>").then(|| Topology::builder().from_xml(&text));
        let machine = builder.and_then(|builder| Self::build(builder.ok()?).ok());
        Ok(machine
            .ok_or("hwloc finds no whole topology in it; write one with `lstopo FILE.xml`")?)
    }

    fn from_system() -> Loaded<Self> {
        Self::build(Self::system()?)
    }

    /// The real machine, whatever this process's mask.
    #[cfg(feature = "cli")]
    pub(super) fn whole() -> Loaded<Self> {
        let topology = Self::system()?.build()?;
        Self::within(&topology, &topology.cpuset())
    }

    fn system() -> Loaded<TopologyBuilder> {
        // Without the flag, hwloc moves the caller to each CPU in turn, and waits for busy ones.
        let builder = Topology::builder().with_flags(BuildFlags::DONT_CHANGE_BINDING)?;
        // Caches take time to read. A model must keep them, since its NUMA nodes may hang from
        // them, but for the system hwloc adds a group where a NUMA node needs one.
        Ok(builder.with_cpu_cache_type_filter(TypeFilter::KeepNone)?)
    }

    fn build(builder: TopologyBuilder) -> Loaded<Self> {
        let topology = builder.build()?;
        let usable = if !topology.is_this_system() {
            topology.cpuset().clone_target()
        } else {
            // The main thread's mask: the caller may itself be a pinned worker.
            topology.process_cpu_binding(std::process::id(), CpuBindingFlags::THREAD)?
        };
        Self::within(&topology, &usable)
    }

    fn within(topology: &Topology, usable: &CpuSet) -> Loaded<Self> {
        let cores = cores_within(topology, usable);
        if cores.is_empty() {
            return Err(format!("hwloc sees none of the CPUs {usable} in the mask").into());
        }
        let root = topology.root_object();
        let cpu_model = (topology.objects_with_type(ObjectType::Package).chain([root]))
            .find_map(|object| object.info("CPUModel"))
            .map(|model| model.to_string_lossy().trim().to_owned());
        let memory = Some(root.total_memory()).filter(|&bytes| bytes > 0);
        // hwloc leaves out the cores beyond the cpuset, but not their hardware threads' numbers.
        let threads = [topology.cpuset(), topology.complete_cpuset()].map(|set| set.weight());
        let [seen, all] = threads.map(|count| count.unwrap_or(1).max(1));
        let all_cores = topology.objects_with_type(ObjectType::Core).count() * all / seen;
        Ok(Self { cores, all_cores, cpu_model, memory, modelled: !topology.is_this_system() })
    }
}

fn cores_within(topology: &Topology, usable: &CpuSet) -> Vec<Core> {
    // hwloc lists the slowest kind first. Kinds that it cannot rank count as one.
    let kinds = topology.cpu_kinds().into_iter().flatten();
    let kinds: Vec<_> = kinds.filter(|kind| kind.efficiency.is_some()).rev().collect();
    // For cores whose own NUMA node is offline or outside the cpuset.
    let other_numa_node = (topology.objects_with_type(ObjectType::NUMANode))
        .find(|node| node.cpuset().is_some_and(|cpus| cpus.intersects(usable)));

    let threads: Vec<_> = topology.pus_from_cpuset(usable).collect();
    // Where the system reports no cores, each hardware thread counts as one.
    let core_of = |thread: &TopologyObject| {
        let core = thread.first_ancestor_with_type(ObjectType::Core);
        core.unwrap_or(thread).global_persistent_index()
    };
    let describe = |threads: &[&TopologyObject]| {
        let first = threads[0];
        let package = first.first_ancestor_with_type(ObjectType::Package);
        let numa_node = first.ancestors().find_map(|above| above.memory_children().next());
        let core = first.first_ancestor_with_type(ObjectType::Core).unwrap_or(first);
        let earlier = std::iter::successors(core.prev_cousin(), |core| core.prev_cousin());
        let shares_package =
            |core: &&TopologyObject| package.is_none_or(|it| core.is_in_subtree(it));
        Core {
            id: core.complete_cpuset().and_then(|cpus| cpus.first_set()).map_or(0, usize::from),
            logical: core.logical_index(),
            in_package: earlier.take_while(shares_package).count(),
            cpus: threads.iter().filter_map(|thread| thread.os_index()).collect(),
            kind: (kinds.iter().position(|kind| first.is_inside_cpuset(&kind.cpuset)))
                .unwrap_or(kinds.len().saturating_sub(1)),
            package: package.map_or(0, TopologyObject::logical_index),
            numa_node: numa_node
                .or(other_numa_node)
                .and_then(TopologyObject::os_index)
                .unwrap_or(0),
        }
    };
    let mut cores: Vec<_> =
        threads.chunk_by(|a, b| core_of(a) == core_of(b)).map(describe).collect();
    cores.retain(|core| !core.cpus.is_empty());
    cores.sort_by_key(|core| core.kind);
    cores
}
