//! Bounds-checked reading of little-endian fields.

use std::fmt;

/// The part of a record that has not been read yet. Reading past its end gives `None`.
///
/// ```
/// use pmcount_etw::Fields;
///
/// let mut fields = Fields::at(b"skip\x01\x02\0\x03\0\0\0\xFF\xFF\xFF\xFFname\0o\0k\0\0\0end", 4);
/// assert_eq!((fields.u8(), fields.u16(), fields.u32(), fields.i32()), (Some(1), Some(2), Some(3), Some(-1)));
/// assert_eq!(fields.c_string(), b"name");
/// assert_eq!(fields.utf16().to_string(), "ok");
/// assert_eq!(fields.u64(), None);
/// assert_eq!((fields.array(), fields.take(2)), (Some(*b"e"), Some(&b"nd"[..])));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(pub &'a [u8]);

#[allow(missing_docs, reason = "most are named after what they read")]
impl<'a> Fields<'a> {
    /// What follows `offset`, which is nothing if that lies past the end.
    #[inline]
    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(crate) fn pointer(&mut self, size: u8) -> Option<u64> {
        if size == 4 { self.u32().map(u64::from) } else { self.u64() }
    }

    /// Bytes up to a NUL, or to the end.
    pub fn c_string(&mut self) -> &'a [u8] {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        let text = &self.0[..length];
        *self = Self::at(self.0, length + 1);
        text
    }

    /// UTF-16 up to a NUL, or to the end.
    pub fn utf16(&mut self) -> Utf16<'a> {
        let units = self.0.as_chunks().0;
        let length = units.iter().position(|&unit| unit == [0, 0]).unwrap_or(units.len());
        *self = Self::at(self.0, 2 * length + 2);
        Utf16(&units[..length])
    }
}

/// Text inside an event. `to_string` decodes it, with U+FFFD for half a surrogate pair.
///
/// ```
/// let text = pmcount_etw::Fields(b"\xE9\0\x00\xD8").utf16();
/// assert_eq!(text.to_string(), "é\u{FFFD}");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Utf16<'a>(&'a [[u8; 2]]);

impl fmt::Display for Utf16<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        char::decode_utf16(self.0.iter().copied().map(u16::from_le_bytes))
            .try_for_each(|decoded| fmt::Write::write_char(f, decoded.unwrap_or(char::REPLACEMENT_CHARACTER)))
    }
}
