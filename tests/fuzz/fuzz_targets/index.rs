#![no_main]

seine_fuzz::fuzz!(seine_fuzz::targets::index::Index);
