//! Lets arbitrary bytes into a handshake, and checks that only an untouched one succeeds.

use super::handshake::{Handshake, Identity, Step};

/// The input's first byte picks the ranks and how the stream is cut. The rest is first sent as it
/// is, by a stranger, and then laid with XOR over a true conversation.
#[cfg(fuzzing)]
pub fn fuzz_handshake(input: &[u8]) {
    run_handshake(input);
}

/// Returns whether both ends accepted the connection.
fn run_handshake(input: &[u8]) -> bool {
    let Some((&choice, noise)) = input.split_first() else { return false };
    let [dialler, listener] = if choice & 1 == 0 { [0, 2] } else { [2, 0] };
    let piece = 1 + usize::from(choice >> 1);
    let ends = || {
        let identity = |rank| Identity { rank, size: 3, secret: [7; 32] };
        [
            Handshake::new(identity(dialler), Some(listener), [1; 16]),
            Handshake::new(identity(listener), None, [2; 16]),
        ]
    };
    for mut end in ends() {
        assert!(!matches!(feed(&mut end, noise, piece), Step::Done { .. }));
    }

    let (mut ends, mut noise) = (ends(), noise.iter());
    let (mut in_flight, mut turn) = (ends[0].hello().to_vec(), 1);
    let (mut is_untouched, mut done) = (true, 0);
    while !in_flight.is_empty() {
        for (byte, flip) in in_flight.iter_mut().zip(&mut noise) {
            *byte ^= flip;
            is_untouched &= *flip == 0;
        }
        in_flight = match feed(&mut ends[turn], &in_flight, piece) {
            Step::Continue(reply) => reply,
            Step::Done { peer, last_word } => {
                assert!(is_untouched && peer == [listener, dialler][turn]);
                done += 1;
                last_word
            }
            Step::Refuse(_) => break,
        };
        turn = 1 - turn;
    }
    assert_eq!(done == 2, is_untouched);
    done == 2
}

/// Returns the last step.
fn feed(end: &mut Handshake, mut bytes: &[u8], piece: usize) -> Step {
    let mut step = Step::Continue(Vec::new());
    while !bytes.is_empty() && matches!(step, Step::Continue(_)) {
        let (now, later) = bytes.split_at(bytes.len().min(piece).min(end.wanted()));
        (step, bytes) = (end.receive(now), later);
    }
    step
}

#[test]
fn only_an_untouched_conversation_succeeds() {
    for choice in [0, 1, 254, 255] {
        // Two hellos and two MACs. A listener of lower rank than the dialler adds one byte.
        let handshake_len = 2 * 64 + 2 * 32 + usize::from(choice & 1);
        for changed in 1..200 {
            let mut input = [0; 200];
            (input[0], input[changed]) = (choice, 1);
            assert_eq!(run_handshake(&input), changed > handshake_len, "byte {changed}");
        }
    }
}
