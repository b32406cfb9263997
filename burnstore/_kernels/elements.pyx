# Element types, and one number on its way between a spelling and an element.

cdef enum Element:
    F64, F32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8, BOOL

cdef dict ELEMENTS = {
    name: code
    for code, name in enumerate("f64 f32 f16 bf16 i64 i32 i16 i8 u64 u32 u16 u8 bool".split())
}
cdef size_t[13] WIDTH = [8, 4, 2, 2, 8, 4, 2, 1, 8, 4, 2, 1, 1]

# What kinds of number an array was seen to hold.
cdef enum:
    INTEGER = 1
    NEGATIVE = 2
    REAL = 4
    BOOLEAN = 8
    MISSING = 16  # JSON's null
    PLUS_EXPONENT = 32  # JSON's 1e+20, which older serde_json spells 1e20

SAW_NEGATIVE, SAW_REAL, SAW_BOOLEAN = NEGATIVE, REAL, BOOLEAN
SAW_MISSING, SAW_PLUS_EXPONENT = MISSING, PLUS_EXPONENT

ctypedef struct Number:
    int kind
    uint64_t bits  # an integer in two's complement, or a boolean
    double real

# How far a run over spelled numbers came. It stops short of a number that the buffer cuts.
ctypedef struct Progress:
    size_t consumed
    size_t produced
    bint invalid

ctypedef struct Summary:
    int kinds
    uint64_t magnitudes  # every integer's magnitude bits, or-ed together

# Parsers of one number return its length in bytes, or one of these.
cdef enum:
    CUT_SHORT = 0
    NOT_A_NUMBER = -1


cdef Element element_of(object name) except *:
    # An enum's member would be compared with the key in Python, which tiny tensors feel.
    return <Element><int>ELEMENTS[getattr(name, "_value_", name)]


cdef inline bint is_float(Element element) noexcept nogil:
    return element <= BF16


cdef inline bint is_signed(Element element) noexcept nogil:
    return I64 <= element <= I8


cdef inline void set_signed(Number* number, int64_t value) noexcept nogil:
    number.kind = INTEGER | NEGATIVE if value < 0 else INTEGER
    number.bits = <uint64_t>value


cdef inline void summarise(Summary* summary, const Number* number) noexcept nogil:
    summary.kinds |= number.kind
    if number.kind & INTEGER:
        summary.magnitudes |= ~number.bits if number.kind & NEGATIVE else number.bits


cdef inline void load_integer(const uint8_t* at, Element element, Number* number) noexcept nogil:
    """Records before Burn 0.14 spell a half float as the integer of its bits, so those count."""
    if element == I64:
        set_signed(number, <int64_t>bs_load_u64(at))
    elif element == I32:
        set_signed(number, <int32_t>bs_load_u32(at))
    elif element == I16:
        set_signed(number, <int16_t>bs_load_u16(at))
    elif element == I8:
        set_signed(number, <int8_t>at[0])
    else:
        number.kind = INTEGER
        if element == U64:
            number.bits = bs_load_u64(at)
        elif element == U32:
            number.bits = bs_load_u32(at)
        elif element == U8:
            number.bits = at[0]
        elif element == BOOL:
            number.bits = at[0] != 0
        else:
            number.bits = bs_load_u16(at)


cdef inline void store_bits(uint8_t* at, size_t width, uint64_t bits) noexcept nogil:
    if width == 2:
        bs_store_u16(at, <uint16_t>bits)
    elif width == 4:
        bs_store_u32(at, <uint32_t>bits)
    elif width == 8:
        bs_store_u64(at, bits)
    else:
        at[0] = <uint8_t>bits


cdef inline bint store_integer(uint8_t* at, Element element, const Number* number) noexcept nogil:
    """Returns whether the number fits."""
    cdef size_t width = WIDTH[<int>element]
    cdef uint64_t largest = UINT64_MAX >> (64 - 8 * width + is_signed(element))
    store_bits(at, width, number.bits)
    if number.kind & NEGATIVE:
        return is_signed(element) and ~number.bits <= largest
    return number.bits <= largest


cdef inline bint store_number(uint8_t* at, Element element, const Number* number) noexcept nogil:
    """Returns whether the number is a value of that element type."""
    cdef double real = number.real
    if element == BOOL:
        at[0] = <uint8_t>number.bits
        return number.kind == BOOLEAN
    if element > F32:
        return number.kind & INTEGER and store_integer(at, element, number)
    if number.kind & INTEGER:
        real = <double><int64_t>number.bits if number.kind & NEGATIVE else <double>number.bits
    if element == F32:
        bs_store_f32(at, <float>real)
    else:
        bs_store_f64(at, real)
    return number.kind != BOOLEAN
