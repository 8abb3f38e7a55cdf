//! Reads the integers of headers and records.

#[derive(Clone, Copy, Debug)]
pub enum ByteOrder {
    Little,
    Big,
}

macro_rules! field_reader {
    ($type:ident) => {
        #[inline(always)]
        pub fn $type(self, bytes: &[u8], at: usize) -> $type {
            let field = *bytes[at..].first_chunk().expect("the caller has checked the length");
            match self {
                ByteOrder::Little => $type::from_le_bytes(field),
                ByteOrder::Big => $type::from_be_bytes(field),
            }
        }
    };
}

impl ByteOrder {
    field_reader!(u16);
    field_reader!(u32);
    field_reader!(u64);
}
