//! Plain values that travel as their bytes.

use super::TypeCode;

/// A plain value that messages and collectives carry: an integer, a float, `bool`, an array or a
/// tuple of up to six of these, or your own struct through [`element!`](crate::element).
///
/// Elements arrive with the same value on ranks of any byte order and word size. A `usize` travels
/// as 64 bits, and one that is too large for its receiver is an error.
pub trait Element: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const CODE: TypeCode;
    #[doc(hidden)]
    const WIRE_SIZE: usize;
    /// Fills a buffer before its data arrives.
    #[doc(hidden)]
    const BLANK: Self;

    /// Writes `WIRE_SIZE` bytes to the front of `out`, and moves past them. They are in this
    /// machine's order, unless `swap` is set.
    #[doc(hidden)]
    fn write_to(&self, out: &mut &mut [u8], swap: bool);

    /// Takes `WIRE_SIZE` bytes from `bytes`. `None` if they are no value of this type here.
    #[doc(hidden)]
    fn read_from(bytes: &mut &[u8], swap: bool) -> Option<Self>;

    /// The slice's own memory, if that is its wire form.
    #[doc(hidden)]
    fn wire_bytes(_: &[Self]) -> Option<&[u8]> {
        None
    }

    /// The slice's own memory, if that is its wire form and any bytes are valid there.
    #[doc(hidden)]
    fn wire_bytes_mut(_: &mut [Self]) -> Option<&mut [u8]> {
        None
    }
}

/// `$type` travels as `$wire`.
macro_rules! numbers {
    ($($type:ident as $wire:ident),+) => {$(
        impl Element for $type {
            const CODE: TypeCode = TypeCode::of_kind(stringify!($type));
            const WIRE_SIZE: usize = size_of::<$wire>();
            const BLANK: Self = 0 as $type;

            #[inline]
            fn write_to(&self, out: &mut &mut [u8], swap: bool) {
                let (mine, rest) = std::mem::take(out).split_at_mut(Self::WIRE_SIZE);
                mine.copy_from_slice(&(*self as $wire).to_ne_bytes());
                if swap {
                    mine.reverse();
                }
                *out = rest;
            }

            #[inline]
            fn read_from(bytes: &mut &[u8], swap: bool) -> Option<Self> {
                let (&(mut mine), rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                if swap {
                    <[u8]>::reverse(&mut mine);
                }
                Self::try_from($wire::from_ne_bytes(mine)).ok()
            }

            #[inline]
            fn wire_bytes(items: &[Self]) -> Option<&[u8]> {
                (size_of::<Self>() == Self::WIRE_SIZE).then(|| bytemuck::cast_slice(items))
            }

            #[inline]
            fn wire_bytes_mut(items: &mut [Self]) -> Option<&mut [u8]> {
                (size_of::<Self>() == Self::WIRE_SIZE).then(|| bytemuck::cast_slice_mut(items))
            }
        }
    )+};
}

numbers!(u8 as u8, u16 as u16, u32 as u32, u64 as u64, u128 as u128, usize as u64);
numbers!(i8 as i8, i16 as i16, i32 as i32, i64 as i64, i128 as i128, isize as i64);
numbers!(f32 as f32, f64 as f64);

impl Element for bool {
    const CODE: TypeCode = TypeCode::of_kind("bool");
    const WIRE_SIZE: usize = 1;
    const BLANK: Self = false;

    #[inline]
    fn write_to(&self, out: &mut &mut [u8], swap: bool) {
        u8::from(*self).write_to(out, swap);
    }

    #[inline]
    fn read_from(bytes: &mut &[u8], swap: bool) -> Option<Self> {
        u8::read_from(bytes, swap).map(|byte| byte != 0)
    }

    fn wire_bytes(items: &[Self]) -> Option<&[u8]> {
        Some(bytemuck::cast_slice(items))
    }
}

impl<T: Element, const N: usize> Element for [T; N] {
    const CODE: TypeCode = TypeCode::of_kind("array").with_member(T::CODE).with_number(N as u64);
    const WIRE_SIZE: usize = {
        assert!(N > 0, "an empty array is not an element");
        T::WIRE_SIZE * N
    };
    const BLANK: Self = [T::BLANK; N];

    #[inline]
    fn write_to(&self, out: &mut &mut [u8], swap: bool) {
        self.iter().for_each(|item| item.write_to(out, swap));
    }

    #[inline]
    fn read_from(bytes: &mut &[u8], swap: bool) -> Option<Self> {
        let mut array = Self::BLANK;
        for item in &mut array {
            *item = T::read_from(bytes, swap)?;
        }
        Some(array)
    }

    fn wire_bytes(items: &[Self]) -> Option<&[u8]> {
        T::wire_bytes(items.as_flattened())
    }

    fn wire_bytes_mut(items: &mut [Self]) -> Option<&mut [u8]> {
        T::wire_bytes_mut(items.as_flattened_mut())
    }
}

macro_rules! tuple {
    ($($member:ident $index:tt),+) => {
        impl<$($member: Element),+> Element for ($($member,)+) {
            const CODE: TypeCode = TypeCode::of_kind("tuple")$(.with_member($member::CODE))+;
            const WIRE_SIZE: usize = 0 $(+ $member::WIRE_SIZE)+;
            const BLANK: Self = ($($member::BLANK,)+);

            #[inline]
            fn write_to(&self, out: &mut &mut [u8], swap: bool) {
                $(self.$index.write_to(out, swap);)+
            }

            #[inline]
            fn read_from(bytes: &mut &[u8], swap: bool) -> Option<Self> {
                Some(($($member::read_from(bytes, swap)?,)+))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);

/// Defines a struct that is an [`Element`]. Its fields must be elements, and it must be `Copy`.
///
/// Fields travel one by one, so padding and layout do not matter. Two ranks agree on the type when
/// its name, and its fields' names and types, are the same.
///
/// ```
/// ragtag::element! {
///     #[derive(Clone, Copy, Debug, PartialEq)]
///     pub struct Particle {
///         pub id: u32,
///         pub position: [f64; 3],
///     }
/// }
///
/// ragtag::testing::cluster(&[1, 1], |job| {
///     let mine = Particle { id: job.rank() as u32, position: [0.5; 3] };
///     assert_eq!(job.all_gather(mine).unwrap()[1].id, 1);
/// });
/// ```
#[macro_export]
macro_rules! element {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),+ $(,)?
    }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),+
        }

        impl $crate::Element for $name {
            const CODE: $crate::TypeCode = $crate::TypeCode::of_kind("struct")
                .with_text(stringify!($name))
                $(.with_text(stringify!($field)).with_member(<$type as $crate::Element>::CODE))+;
            const WIRE_SIZE: usize = 0 $(+ <$type as $crate::Element>::WIRE_SIZE)+;
            const BLANK: Self = Self { $($field: <$type as $crate::Element>::BLANK),+ };

            #[inline]
            fn write_to(&self, out: &mut &mut [u8], swap: bool) {
                $($crate::Element::write_to(&self.$field, out, swap);)+
            }

            #[inline]
            fn read_from(bytes: &mut &[u8], swap: bool) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(Self {
                    $($field: $crate::Element::read_from(bytes, swap)?),+
                })
            }
        }
    };
}
