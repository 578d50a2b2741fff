//! Feeds a peer's arbitrary bytes through the decoder, inbox and mailbox, between arbitrary calls.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arbitrary::{Arbitrary, Unstructured};
use parking_lot::Mutex;

use super::chase::{Chase, Cycle, CycleKind};
use super::control::Control;
use super::{Config, Dispatch, Endpoint, PendingReceive, Receive, Route};
use crate::error::Result;
use crate::transport::{LinkEvent, Sink, Sleeper, Transport};
use crate::wire::encode_message;
use crate::wire::{Call, Class, Decoder, Element, Filler, Header, Key, Operation, TypeCode};

const MEMBERS: [usize; 3] = [0, 1, 2];
const SUBGROUP_CONTEXT: u64 = 7;
/// Longer messages are not received into a `Vec`, which would take all that they announce.
const LONGEST_VEC: u64 = 1 << 20;
/// A step that polls this often with no input left would wait forever, so the links then close.
const MAX_EMPTY_POLLS: u32 = 4;

/// The input is a list of these. A `bool` chooses between ranks 1 and 2.
#[derive(Arbitrary, Debug)]
enum Step {
    /// One read from a peer.
    Bytes(bool, Vec<u8>),
    /// A header that decodes, which random bytes seldom are, and its chunk.
    Frame {
        peer: bool,
        topic: u8,
        sequence: bool,
        is_first: bool,
        chunk: u8,
        more: u8,
    },
    /// A first header that announces any length, with no chunk.
    Header {
        peer: bool,
        topic: u8,
        length: u64,
    },
    /// A whole message, in two reads.
    Message {
        peer: bool,
        topic: u8,
        length: u8,
        first_read: u8,
    },
    /// A control message that decodes.
    Control {
        peer: bool,
        kind: u8,
        argument: u8,
    },
    RawControl(bool, Vec<u8>),
    Progress,
    Receive {
        from: Option<bool>,
        topic: u8,
        len: Option<u8>,
    },
    StartReceive {
        from: Option<bool>,
        topic: u8,
    },
    TakeReceive,
    Withdraw,
    Send {
        to: Option<bool>,
        topic: u8,
    },
    StartSend {
        to: Option<bool>,
        topic: u8,
    },
    BeginCall(u8),
    EndCall,
    OpenGroup,
    DropGroup,
}

fn rank_of(peer: bool) -> usize {
    1 + usize::from(peer)
}

/// Has few values for the class, tag and type, so that calls and frames often match.
fn route_of(topic: u8) -> Route<'static> {
    let class = [Class::Message, Class::Collective, Class::Steal][usize::from(topic & 3) % 3];
    let context = if topic >= 192 { SUBGROUP_CONTEXT } else { 0 };
    let key = Key { class, context, tag: u64::from(topic >> 2 & 1) };
    let element = if topic & 16 == 0 { u16::CODE } else { <(u8, usize)>::CODE };
    let call = Call::new(Operation::Barrier, element);
    Route { operation: "fuzz", key, call, members: &MEMBERS, timeout: Some(Duration::ZERO) }
}

fn build_header(topic: u8, chunk: u8, length: u64) -> Header {
    let (Route { key, call, .. }, big_endian) = (route_of(topic), topic & 32 != 0);
    Header { key, sequence: 0, is_first: true, chunk: chunk.into(), call, length, big_endian }
}

fn encode_frame(header: Header) -> Vec<u8> {
    [&header.encode()[..], &vec![0; header.chunk as usize]].concat()
}

fn encode_control_frame(body: &[u8]) -> Vec<u8> {
    let (chunk, length) = (body.len() as u32, body.len() as u64);
    [&Header { is_first: true, chunk, length, ..Header::default() }.encode(), body].concat()
}

fn build_control(kind: u8, argument: u8) -> Control {
    let Route { key, call, .. } = route_of(argument);
    let cycle_kind = [CycleKind::Blocked, CycleKind::Polling][usize::from(argument & 1)];
    let cycle = Cycle { kind: cycle_kind, age: Duration::from_secs(argument.into()) };
    let (origin, receiver) = (usize::from(argument & 3), usize::from(argument >> 2 & 3));
    match kind % 10 {
        0 => Control::Heartbeat,
        1 => Control::Goodbye {
            grievance: None,
            wants_verdict: argument & 1 == 0,
            partitions: call.partitions,
        },
        2 => Control::Farewell,
        3 => Control::Compare { context: key.context, number: key.tag, call },
        4 => Control::Pause,
        5 => Control::Resume,
        6 => Control::Allow(key),
        7 => Control::Chase(Chase { origin, receiver, number: kind.into(), context: None, cycle }),
        8 => Control::Cycle(cycle),
        _ => Control::Stalled(None),
    }
}

/// What the peers have sent and the transport has not read.
#[derive(Default)]
struct Input {
    reads: VecDeque<(usize, Vec<u8>)>,
    empty_poll_count: u32,
}

/// Gives one read for each `progress`.
struct Script {
    input: Arc<Mutex<Input>>,
    decoders: [Option<Decoder>; 3],
}

impl Script {
    fn end(&mut self, peer: usize, sink: &mut dyn Sink) {
        if self.decoders[peer].take().is_some() {
            sink.link_changed(peer, LinkEvent::Down(String::new()));
        }
    }
}

impl Transport for Script {
    fn progress(&mut self, _: Option<usize>, _: Instant, sink: &mut dyn Sink) -> bool {
        let input = self.input.clone();
        let mut input = input.lock();
        let Some((peer, bytes)) = input.reads.pop_front() else {
            input.empty_poll_count += 1;
            if input.empty_poll_count > MAX_EMPTY_POLLS {
                (1..3).for_each(|peer| self.end(peer, sink));
            }
            return false;
        };
        let Some(decoder) = &mut self.decoders[peer] else { return true };
        let (left, mut bytes) = (decoder.body_left(), bytes.as_slice());
        if let Some(space) = (left > 8).then(|| sink.space(peer)).flatten() {
            let count = io::Read::read(&mut bytes, &mut space[..left]).unwrap();
            decoder.skip_body(count);
            sink.filled(peer, count);
        }
        if decoder.feed(peer, bytes, sink).is_err() {
            self.end(peer, sink);
        }
        true
    }

    fn sever(&mut self, peer: usize) {
        self.decoders[peer] = None;
    }

    fn post(&mut self, peer: usize, _: &Header, _: &[u8], _: bool) -> bool {
        assert!(MEMBERS.contains(&peer));
        false
    }

    fn has_room(&self, _: usize, _: usize) -> bool {
        true
    }

    fn sleeper(&self) -> io::Result<Box<dyn Sleeper>> {
        Ok(Box::new(Sleepless))
    }

    fn connect(&mut self, _: usize) {}
    fn flush(&mut self) {}
    fn close(&mut self, _: usize) {}
    fn shut_down(&mut self) {}
}

struct Sleepless;

impl Sleeper for Sleepless {
    fn sleep(&self, _: Duration) {}
    fn wake(&self) {}
}

struct Harness {
    endpoint: Arc<Endpoint>,
    input: Arc<Mutex<Input>>,
    pending_receives: Vec<(u8, PendingReceive)>,
}

impl Harness {
    fn new() -> Self {
        let input = Arc::<Mutex<Input>>::default();
        let decoders = [(); 3].map(|()| Some(Decoder::default()));
        let endpoint = linked_endpoint(Script { input: input.clone(), decoders });
        Self { endpoint, input, pending_receives: Vec::new() }
    }

    /// Returns whether the step succeeded.
    fn run_step(&mut self, step: &Step) -> bool {
        let endpoint = &*self.endpoint;
        self.input.lock().empty_poll_count = 0;
        match *step {
            Step::Bytes(peer, ref bytes) => self.queue_read(peer, bytes),
            Step::Frame { peer, topic, sequence, is_first, chunk, more } => {
                let header = build_header(topic, chunk, u64::from(chunk) + u64::from(more));
                let header = Header { sequence: sequence.into(), is_first, ..header };
                self.queue_read(peer, &encode_frame(header))
            }
            Step::Header { peer, topic, length } => {
                self.queue_read(peer, &encode_frame(build_header(topic, 0, length)))
            }
            Step::Message { peer, topic, length, first_read } => {
                let frame = encode_frame(build_header(topic, length, length.into()));
                let (first, second) = frame.split_at(frame.len().min(first_read.into()));
                self.queue_read(peer, first) && self.queue_read(peer, second)
            }
            Step::Control { peer, kind, argument } => {
                let body = encode_message(&build_control(kind, argument));
                self.queue_read(peer, &encode_control_frame(&body))
            }
            Step::RawControl(peer, ref body) => self.queue_read(peer, &encode_control_frame(body)),
            Step::Progress => endpoint.state.lock().progress(None, Instant::now(), &mut []),
            Step::Receive { from, topic, len } if topic & 16 == 0 => {
                receive::<u16>(endpoint, from, topic, len).unwrap_or(false)
            }
            Step::Receive { from, topic, len } => {
                receive::<(u8, usize)>(endpoint, from, topic, len).unwrap_or(false)
            }
            Step::StartReceive { from, topic } => {
                let pending = endpoint.start_receive(&route_of(topic), from.map(rank_of));
                self.pending_receives.push((topic, pending));
                true
            }
            Step::TakeReceive => self.pending_receives.pop().is_some_and(|(topic, pending)| {
                let route = route_of(topic);
                if endpoint.await_receive(&route, &pending).is_err() {
                    endpoint.withdraw_receive(pending);
                    return false;
                }
                let mut data = Vec::<u16>::new();
                endpoint.take_receive(&route, pending, &mut Filler::new(&mut data)).is_ok()
            }),
            Step::Withdraw => {
                self.pending_receives.pop().map(|(_, it)| endpoint.withdraw_receive(it)).is_some()
            }
            Step::Send { to, topic } => {
                let data = vec![u16::from(topic)];
                let send = Dispatch::new(to.map_or(0, rank_of), &data);
                endpoint.transfer(&route_of(topic), &mut [send], &mut []).is_ok()
            }
            Step::StartSend { to, topic } => {
                let (route, data) = (route_of(topic), Arc::new(vec![u16::from(topic)]));
                let pending = endpoint.start_send(&route, to.map_or(0, rank_of), data);
                pending.and_then(|pending| endpoint.await_send(&route, &pending)).is_ok()
            }
            Step::BeginCall(topic) => endpoint.begin_call(0, route_of(topic).call).is_ok(),
            Step::EndCall => endpoint.end_call(route_of(1).key, None).is_ok(),
            Step::OpenGroup => {
                endpoint.open_context(SUBGROUP_CONTEXT);
                true
            }
            Step::DropGroup => {
                endpoint.close_context(SUBGROUP_CONTEXT);
                true
            }
        }
    }

    fn queue_read(&self, peer: bool, bytes: &[u8]) -> bool {
        self.input.lock().reads.push_back((rank_of(peer), bytes.to_vec()));
        true
    }
}

/// Any call may fail. None may panic or hang.
#[cfg(fuzzing)]
pub fn fuzz_frames(input: &[u8]) {
    run_steps(input);
}

/// Returns the steps that succeeded.
fn run_steps(bytes: &[u8]) -> Vec<Step> {
    let mut harness = Harness::new();
    let mut bytes = Unstructured::new(bytes);
    let steps = std::iter::from_fn(|| (!bytes.is_empty()).then(|| bytes.arbitrary().ok())?);
    let succeeded = steps.filter(|step| harness.run_step(step)).collect();
    let _ = harness.endpoint.leave(true);
    succeeded
}

fn linked_endpoint(script: Script) -> Arc<Endpoint> {
    let minute = Duration::from_secs(60);
    let config = Config {
        rank: 0,
        hosts: vec![String::new(); MEMBERS.len()],
        timeout: minute,
        shortest_timeout: minute,
        stall_notice: minute,
        unmatched_limit: 4 << 10,
        may_spin: false,
        is_traced: false,
    };
    let endpoint = Endpoint::without_helper(config, Box::new(script)).unwrap();
    for peer in 1..3 {
        let mut state = endpoint.state.lock();
        state.on_link_event(peer, LinkEvent::Up);
        state.neighbours[peer].pulse.hear();
    }
    endpoint
}

/// Into a slice of `len` elements, or else into a `Vec`. Returns whether it received any element.
fn receive<T: Element>(
    endpoint: &Endpoint,
    from: Option<bool>,
    topic: u8,
    len: Option<u8>,
) -> Result<bool> {
    let (route, from) = (route_of(topic), from.map(rank_of));
    let mut data = vec![T::BLANK; len.unwrap_or(0).into()];
    let probing = Route { call: Call { element: TypeCode::default(), ..route.call }, ..route };
    if len.is_some() {
        let mut filler = Filler::new(data.as_mut_slice());
        endpoint.transfer(&route, &mut [], &mut [Receive::new(from, &mut filler)])?;
    } else if endpoint.probe(&probing, from)?.1.length < LONGEST_VEC {
        let mut filler = Filler::new(&mut data);
        endpoint.transfer(&route, &mut [], &mut [Receive::new(from, &mut filler)])?;
    }
    Ok(!data.is_empty())
}

#[test]
fn random_inputs_complete_every_kind_of_step_without_a_panic() {
    let mut success_counts = std::collections::BTreeMap::<String, u32>::new();
    for seed in 0..10_000 {
        let mut input = [0; 400];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        let steps = std::panic::catch_unwind(|| run_steps(&input));
        for step in steps.unwrap_or_else(|_| panic!("seed {seed} panicked")) {
            let name = format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect();
            *success_counts.entry(name).or_default() += 1;
        }
    }
    let expected = "BeginCall Bytes Control DropGroup EndCall Frame Header Message OpenGroup \
                    Progress RawControl Receive Send StartReceive StartSend TakeReceive Withdraw";
    assert!(success_counts.keys().eq(expected.split(' ')), "{success_counts:?}");
    assert!(success_counts.values().all(|&count| count >= 20), "{success_counts:?}");
}

#[test]
fn dropped_groups_leave_nothing_behind() {
    let mut harness = Harness::new();
    // A user's message and a steal message, before and after the drop.
    let messages =
        || [192, 194].map(|topic| Step::Message { peer: true, topic, length: 8, first_read: 0 });
    let polls = || [(); 4].map(|()| Step::Progress);
    let [early_message, _] = messages();
    for step in [Step::OpenGroup, early_message].into_iter().chain(polls()) {
        harness.run_step(&step);
    }
    assert!(harness.endpoint.state.lock().mailbox.held_bytes() > 0);
    for step in [Step::DropGroup].into_iter().chain(messages()).chain(polls()) {
        assert!(harness.run_step(&step));
    }
    assert_eq!(harness.endpoint.state.lock().mailbox.held_bytes(), 0);
}
