//! `cargo fuzz run --sanitizer none frames -- -max_total_time=600`

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ragtag::fuzz_frames(input));
