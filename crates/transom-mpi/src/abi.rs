//! The values that each family's `mpi.h` compiles into programs.
//!
//! A family keeps them fixed across its releases, since programs are not rebuilt.

use std::ffi::c_int;

use transom::raw::Assert;
use transom::{LockMode, Op};

use crate::failure::Class;
use crate::{host, symbol};

/// One of the host's objects: a window, a datatype, a communicator and so on.
///
/// It is a whole word even where the host's handles are `int`s. Such a host reads and writes the
/// low half, in registers, on the stack and through pointers alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(usize);

/// A handle as a program holds it.
pub trait RawHandle: Copy {
    /// Its bits.
    fn widen(self) -> usize;
    /// The program's form of `handle`.
    fn narrow(handle: Handle) -> Self;
}

impl RawHandle for c_int {
    #[inline(always)]
    fn widen(self) -> usize {
        self.cast_unsigned() as usize
    }

    fn narrow(handle: Handle) -> Self {
        handle.0 as Self
    }
}

impl RawHandle for usize {
    #[inline(always)]
    fn widen(self) -> usize {
        self
    }

    fn narrow(handle: Handle) -> Self {
        handle.0
    }
}

impl Handle {
    /// # Safety
    ///
    /// The host must be able to take `raw` wherever the result is used: MPI's own condition.
    #[inline(always)]
    pub unsafe fn new(raw: impl RawHandle) -> Self {
        Self(raw.widen())
    }

    /// `MPI_Win_f2c`, for a host in which that is a function.
    pub fn of_fortran_window(window: c_int) -> Self {
        host::window_from_fortran(window)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> usize {
        self.0
    }
}

/// The constructor that made a datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// A predefined handle: its value in MPICH, and the object that it points to in Open MPI.
#[derive(Clone, Copy)]
pub(crate) struct Predefined(usize, &'static str);

impl Predefined {
    pub const COMM_NULL: Self = Self(0x0400_0000, "ompi_mpi_comm_null");
    pub const COMM_WORLD: Self = Self(0x4400_0000, "ompi_mpi_comm_world");
    pub const COMM_SELF: Self = Self(0x4400_0001, "ompi_mpi_comm_self");
    pub const GROUP_NULL: Self = Self(0x0800_0000, "ompi_mpi_group_null");
    pub const INFO_NULL: Self = Self(0x1c00_0000, "ompi_mpi_info_null");
    pub const DATATYPE_NULL: Self = Self(0x0c00_0000, "ompi_mpi_datatype_null");
    pub const BYTE: Self = Self(0x4c00_010d, "ompi_mpi_byte");
    pub const INT64: Self = Self(0x4c00_083a, "ompi_mpi_int64_t");
    pub const ERRORS_ARE_FATAL: Self = Self(0x5400_0000, "ompi_mpi_errors_are_fatal");
    pub const ERRORS_ABORT: Self = Self(0x5400_0003, "ompi_mpi_errors_abort");
    pub const MAX: Self = Self(0x5800_0001, "ompi_mpi_op_max");
    pub const OPS: [(Op, Self); 14] = [
        (Op::Max, Self::MAX),
        (Op::Min, Self(0x5800_0002, "ompi_mpi_op_min")),
        (Op::Sum, Self(0x5800_0003, "ompi_mpi_op_sum")),
        (Op::Product, Self(0x5800_0004, "ompi_mpi_op_prod")),
        (Op::LogicalAnd, Self(0x5800_0005, "ompi_mpi_op_land")),
        (Op::BitAnd, Self(0x5800_0006, "ompi_mpi_op_band")),
        (Op::LogicalOr, Self(0x5800_0007, "ompi_mpi_op_lor")),
        (Op::BitOr, Self(0x5800_0008, "ompi_mpi_op_bor")),
        (Op::LogicalXor, Self(0x5800_0009, "ompi_mpi_op_lxor")),
        (Op::BitXor, Self(0x5800_000a, "ompi_mpi_op_bxor")),
        (Op::MinLoc, Self(0x5800_000b, "ompi_mpi_op_minloc")),
        (Op::MaxLoc, Self(0x5800_000c, "ompi_mpi_op_maxloc")),
        (Op::Replace, Self(0x5800_000d, "ompi_mpi_op_replace")),
        (Op::NoOp, Self(0x5800_000e, "ompi_mpi_op_no_op")),
    ];
}

/// `MPI_UNDEFINED`, in both families.
pub(crate) const UNDEFINED: c_int = -32766;
/// `MPI_THREAD_MULTIPLE`, in both families.
pub(crate) const THREAD_MULTIPLE: c_int = 3;
/// `MPI_ANY_TAG`, in both families.
pub(crate) const ANY_TAG: c_int = -1;

/// A family of hosts, which can run each other's programs.
pub struct Abi {
    /// What `transom mpi --mpi` calls it.
    pub(crate) name: &'static str,
    /// A symbol that this family's `mpi.h` refers to, and no other's.
    pub(crate) marker: &'static str,
    /// Whether handles are pointers, and not `int`s.
    pub(crate) pointers: bool,
    pub(crate) proc_null: c_int,
    pub(crate) any_source: c_int,
    pub(crate) comm_type_shared: c_int,
    pub(crate) locks: [(c_int, LockMode); 2],
    pub(crate) asserts: [(c_int, Assert); 5],
    /// The keys of a window's base, size, displacement unit, flavor and model.
    pub(crate) window_keys: [c_int; 5],
    pub(crate) unified: c_int,
    /// The first is numbered `first_combiner`, and the rest follow.
    combiners: &'static [Combiner],
    first_combiner: c_int,
    pub(crate) order_c: isize,
    pub(crate) distribute_block: isize,
    pub(crate) distribute_cyclic: isize,
    pub(crate) default_darg: isize,
}

impl Abi {
    /// MPICH since 3.1, and Intel MPI, MVAPICH and Cray MPICH.
    pub const MPICH: Self = {
        use Combiner::*;
        Self {
            name: "mpich",
            marker: "MPIR_Dup_fn",
            pointers: false,
            proc_null: -1,
            any_source: -2,
            comm_type_shared: 1,
            locks: [(234, LockMode::Exclusive), (235, LockMode::Shared)],
            asserts: [
                (1024, Assert::NO_CHECK),
                (2048, Assert::NO_STORE),
                (4096, Assert::NO_PUT),
                (8192, Assert::NO_PRECEDE),
                (16384, Assert::NO_SUCCEED),
            ],
            window_keys: [0x6600_0001, 0x6600_0003, 0x6600_0005, 0x6600_0007, 0x6600_0009],
            unified: 2,
            #[rustfmt::skip]
            combiners: &[
                Named, Dup, Contiguous, Vector, Hvector, Hvector, Indexed, Hindexed, Hindexed,
                IndexedBlock, Struct, Struct, Subarray, Darray, F90Real, F90Complex, F90Integer,
                Resized, HindexedBlock,
            ],
            first_combiner: 1,
            order_c: 56,
            distribute_block: 121,
            distribute_cyclic: 122,
            default_darg: -49767,
        }
    };

    /// Open MPI 3 to 5.
    pub const OPEN_MPI: Self = Self {
        name: "openmpi",
        marker: "ompi_mpi_comm_world",
        pointers: true,
        proc_null: -2,
        any_source: -1,
        comm_type_shared: 0,
        locks: [(1, LockMode::Exclusive), (2, LockMode::Shared)],
        asserts: [
            (1, Assert::NO_CHECK),
            (2, Assert::NO_PRECEDE),
            (4, Assert::NO_PUT),
            (8, Assert::NO_STORE),
            (16, Assert::NO_SUCCEED),
        ],
        window_keys: [7, 8, 9, 10, 11],
        unified: 0,
        combiners: Self::MPICH.combiners,
        first_combiner: 0,
        order_c: 0,
        distribute_block: 0,
        distribute_cyclic: 1,
        default_darg: -1,
    };

    /// The running host's handle, or 0 if its release has none.
    pub(crate) fn handle(&self, Predefined(value, object): Predefined) -> Handle {
        Handle(if self.pointers {
            symbol::find(object).map_or(0, |at| at.addr().get())
        } else {
            value
        })
    }

    pub(crate) fn combiner(&self, code: c_int) -> Option<Combiner> {
        self.combiners.get(usize::try_from(code - self.first_combiner).ok()?).copied()
    }

    pub(crate) fn code(&self, class: Class) -> c_int {
        let (mpich, open_mpi) = match class {
            Class::Buffer => (1, 1),
            Class::Count => (2, 2),
            Class::Type => (3, 3),
            Class::Rank => (6, 6),
            Class::Group => (8, 9),
            Class::Op => (9, 10),
            Class::Arg => (12, 13),
            Class::Other => (15, 16),
            Class::NoMem => (34, 39),
            Class::Base => (46, 24),
            Class::LockType => (47, 37),
            Class::RmaConflict => (49, 46),
            Class::RmaSync => (50, 47),
            Class::Size => (51, 49),
            Class::Disp => (52, 26),
            Class::Assert => (53, 22),
            Class::RmaRange => (55, 68),
            Class::RmaAttach => (56, 69),
            Class::RmaFlavor => (58, 70),
        };
        if self.pointers { open_mpi } else { mpich }
    }
}
