//! Names for the numbers that functions take. They take them as `int`, since C can pass any value.

/// The basic types.
#[repr(C)]
pub enum transom_scalar {
    /// A byte with no meaning as a number.
    TRANSOM_BYTE,
    /// `bool`
    TRANSOM_BOOL,
    /// `int8_t`
    TRANSOM_INT8,
    /// `int16_t`
    TRANSOM_INT16,
    /// `int32_t`
    TRANSOM_INT32,
    /// `int64_t`
    TRANSOM_INT64,
    /// `uint8_t`
    TRANSOM_UINT8,
    /// `uint16_t`
    TRANSOM_UINT16,
    /// `uint32_t`
    TRANSOM_UINT32,
    /// `uint64_t`
    TRANSOM_UINT64,
    /// `__int128`
    TRANSOM_INT128,
    /// `unsigned __int128`
    TRANSOM_UINT128,
    /// `float`
    TRANSOM_FLOAT,
    /// `double`
    TRANSOM_DOUBLE,
    /// `long double`
    TRANSOM_LONG_DOUBLE,
    /// `float _Complex`
    TRANSOM_FLOAT_COMPLEX,
    /// `double _Complex`
    TRANSOM_DOUBLE_COMPLEX,
    /// `long double _Complex`
    TRANSOM_LONG_DOUBLE_COMPLEX,
    /// `struct { float value; int index; }`
    TRANSOM_FLOAT_INT,
    /// `struct { double value; int index; }`
    TRANSOM_DOUBLE_INT,
    /// `struct { long value; int index; }`
    TRANSOM_LONG_INT,
    /// `struct { int value, index; }`
    TRANSOM_TWO_INT,
    /// `struct { short value; int index; }`
    TRANSOM_SHORT_INT,
    /// `struct { long double value; int index; }`
    TRANSOM_LONG_DOUBLE_INT,
    /// `struct { float value, index; }`
    TRANSOM_TWO_FLOAT,
    /// `struct { double value, index; }`
    TRANSOM_TWO_DOUBLE,
}

/// The reductions, which apply to the types that MPI's do.
#[repr(C)]
pub enum transom_op {
    /// Addition.
    TRANSOM_SUM,
    /// Multiplication.
    TRANSOM_PRODUCT,
    /// The lesser value.
    TRANSOM_MIN,
    /// The greater value.
    TRANSOM_MAX,
    /// Whether both are non-zero.
    TRANSOM_LOGICAL_AND,
    /// Whether either is non-zero.
    TRANSOM_LOGICAL_OR,
    /// Whether exactly one is non-zero.
    TRANSOM_LOGICAL_XOR,
    /// Bitwise and.
    TRANSOM_BIT_AND,
    /// Bitwise or.
    TRANSOM_BIT_OR,
    /// Bitwise exclusive or.
    TRANSOM_BIT_XOR,
    /// The value-index pair with the lesser value.
    TRANSOM_MIN_LOC,
    /// The value-index pair with the greater value.
    TRANSOM_MAX_LOC,
    /// The origin's value.
    TRANSOM_REPLACE,
    /// The target's value, unchanged.
    TRANSOM_NO_OP,
}

/// How a lock is held.
#[repr(C)]
pub enum transom_lock_mode {
    /// Together with any other shared holders.
    TRANSOM_SHARED,
    /// Alone.
    TRANSOM_EXCLUSIVE,
}

/// What the caller promises at a fence or a lock: any of these or-ed together, or 0.
#[repr(C)]
pub enum transom_assertion {
    /// No operation of this rank precedes the fence.
    TRANSOM_NO_PRECEDE = 1,
    /// No operation follows the fence, so it opens no epoch.
    TRANSOM_NO_SUCCEED = 2,
    /// This rank has not stored to its part since the last synchronisation.
    TRANSOM_NO_STORE = 4,
    /// Nobody will write to this rank's part before the next synchronisation.
    TRANSOM_NO_PUT = 8,
    /// No other rank holds or will ask for a conflicting lock, so none is taken.
    TRANSOM_NO_CHECK = 16,
}

/// Which index of an array varies fastest in memory.
#[repr(C)]
pub enum transom_order {
    /// The last.
    TRANSOM_ORDER_C,
    /// The first.
    TRANSOM_ORDER_FORTRAN,
}
