//! What a driver or compiler tells about a kernel's parameters.

use std::fmt;

use super::ImageKind;

/// A number type, of a Rust argument or of a kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Scalar {
    /// A struct, a union, an array, or a type that could not be resolved.
    Other,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// `char` or `bool` of C++: a byte with no stated sign.
    Byte,
}

impl Scalar {
    /// Each scalar with its size and its name in C, in the order of the discriminants.
    const TABLE: [(Self, u32, &str); 14] = [
        (Self::Other, 0, "struct"),
        (Self::I8, 1, "signed char"),
        (Self::U8, 1, "unsigned char"),
        (Self::I16, 2, "short"),
        (Self::U16, 2, "unsigned short"),
        (Self::I32, 4, "int"),
        (Self::U32, 4, "unsigned int"),
        (Self::I64, 8, "int64_t"),
        (Self::U64, 8, "uint64_t"),
        (Self::F16, 2, "half"),
        (Self::Bf16, 2, "bfloat16"),
        (Self::F32, 4, "float"),
        (Self::F64, 8, "double"),
        (Self::Byte, 1, "char"),
    ];

    pub(crate) fn size(self) -> u32 {
        Self::TABLE[self as usize].1
    }

    /// The unsigned integer of its width, if it is a signed one.
    pub(crate) fn without_sign(self) -> Self {
        match self {
            Self::I8 => Self::U8,
            Self::I16 => Self::U16,
            Self::I32 => Self::U32,
            Self::I64 => Self::U64,
            other => other,
        }
    }

    fn from_code(code: u8) -> Option<Self> {
        Some(Self::TABLE.get(usize::from(code))?.0)
    }
}

/// A value's or an element's type. A size above the scalar's makes it a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub(crate) scalar: Scalar,
    /// Zero if unknown.
    pub(crate) size: u32,
    /// What a Rust array, or a typedef of an OpenCL vector, is made of. Such a type may stand for
    /// any other of its size, so its `scalar` is `Other`.
    pub(crate) lane: Scalar,
    /// It is an OpenCL vector of three, which has the size of four.
    pub(crate) is_padded: bool,
    /// It is an integer of SPIR-V, which has no sign. `scalar` is then the unsigned one.
    pub(crate) is_signless: bool,
    /// The base-2 logarithm of its alignment in the kernel's language. Zero if unknown.
    pub(crate) align_log2: u8,
}

impl Type {
    pub(crate) const UNKNOWN: Self = Self::other(0);

    pub(crate) const fn new(scalar: Scalar, size: u32) -> Self {
        Self {
            scalar,
            size,
            lane: Scalar::Other,
            is_padded: false,
            is_signless: false,
            align_log2: 0,
        }
    }

    pub(crate) const fn other(size: u32) -> Self {
        Self::new(Scalar::Other, size)
    }

    pub(crate) fn of(scalar: Scalar) -> Self {
        Self::new(scalar, scalar.size())
    }

    /// The kind of number in it, or `Other` if that is unknown.
    pub(crate) fn number(self) -> Scalar {
        match self.scalar {
            Scalar::Other => self.lane,
            scalar => scalar,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passing {
    /// Only the parameter's own size may be known: it could be a value or a pointer.
    Unknown,
    Value,
    Pointer,
    ConstPointer,
    /// A pointer that may or may not be `const`.
    AnyPointer,
    /// A pointer to shared (local) memory.
    Shared,
    /// A pipe, a queue, or a kind of image that the library doesn't make.
    Object,
    Sampler,
    /// `write` is also set for one that is read and written.
    Image {
        kind: ImageKind,
        write: bool,
    },
}

impl Passing {
    /// The number by which the probes and the compile cache know it.
    #[inline]
    fn code(self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Value => 1,
            Self::Pointer => 2,
            Self::ConstPointer => 3,
            Self::Shared => 4,
            Self::Object => 5,
            Self::Sampler => 6,
            Self::AnyPointer => 7,
            Self::Image { kind, write } => 16 + 2 * kind as u8 + u8::from(write),
        }
    }

    fn from_code(code: u8) -> Option<Self> {
        use Passing::{AnyPointer, ConstPointer, Object, Pointer, Sampler, Shared, Unknown, Value};
        let Some(image) = usize::from(code).checked_sub(16) else {
            let plain = [
                Unknown,
                Value,
                Pointer,
                ConstPointer,
                Shared,
                Object,
                Sampler,
                AnyPointer,
            ];
            return plain.get(usize::from(code)).copied();
        };
        Some(Self::Image {
            kind: *ImageKind::ALL.get(image / 2)?,
            write: image % 2 == 1,
        })
    }
}

/// One parameter. For pointers `ty` is the element's type, and otherwise the parameter's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    pub(crate) passing: Passing,
    pub(crate) ty: Type,
}

impl Parameter {
    pub(crate) const fn of_size(size: u32) -> Self {
        Self {
            passing: Passing::Unknown,
            ty: Type::other(size),
        }
    }

    /// The alignment, in bytes, that the memory for it must have.
    pub(crate) fn memory_alignment(self) -> usize {
        match self.passing {
            Passing::Pointer | Passing::ConstPointer => 1 << self.ty.align_log2,
            _ => 1,
        }
    }

    /// The form in which the probes report a parameter and the compile cache stores it. From the
    /// lowest bit: 8 for the passing, 8 for the scalar, 32 for the size, 8 for the lane, 5 for the
    /// alignment, 1 for the padding and 1 for the lack of a sign.
    #[inline]
    pub(crate) fn code(self) -> u64 {
        let Type {
            scalar,
            size,
            lane,
            is_padded,
            is_signless,
            align_log2,
        } = self.ty;
        u64::from(self.passing.code())
            | (scalar as u64) << 8
            | u64::from(size) << 16
            | (lane as u64) << 48
            | u64::from(align_log2) << 56
            | u64::from(is_padded) << 61
            | u64::from(is_signless) << 62
    }

    pub(crate) fn from_code(code: u64) -> Option<Self> {
        let passing = Passing::from_code(code as u8)?;
        let ty = Type {
            scalar: Scalar::from_code((code >> 8) as u8)?,
            size: (code >> 16) as u32,
            lane: Scalar::from_code((code >> 48) as u8)?,
            align_log2: (code >> 56) as u8 % 32,
            is_padded: code >> 61 & 1 == 1,
            is_signless: code >> 62 & 1 == 1,
        };
        (code >> 63 == 0).then_some(Self { passing, ty })
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scalar, size) = (self.ty.number(), self.ty.size);
        let (before, after) = match self.passing {
            Passing::Unknown => return write!(f, "{size} bytes"),
            Passing::Object => return f.write_str("a pipe, a queue or a special kind of image"),
            Passing::Sampler => return f.write_str("`sampler_t`"),
            Passing::Image { kind, write } => {
                let access = if write { "write_only" } else { "read_only" };
                return write!(f, "`{access} {}`", kind.name());
            }
            Passing::Value => ("", ""),
            Passing::Pointer | Passing::AnyPointer => ("", "*"),
            Passing::ConstPointer => ("const ", "*"),
            Passing::Shared => ("shared ", "*"),
        };
        let name = Scalar::TABLE[scalar as usize].2;
        match scalar {
            Scalar::Other if size == 0 => write!(f, "`{before}T{after}`"),
            Scalar::Other => write!(f, "`{before}T{after}` with a {size}-byte T"),
            _ if self.ty.is_padded => write!(
                f,
                "`{before}{name}3{after}` (a vector of three takes {size} bytes in OpenCL C)"
            ),
            _ if size > scalar.size() => {
                write!(f, "`{before}{name}{}{after}`", size / scalar.size())
            }
            _ => write!(f, "`{before}{name}{after}`"),
        }
    }
}
