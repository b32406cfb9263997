# Casts between float types, or between integer types, counting what is lost in the same pass.

cdef extern from "half.h" nogil:
    ctypedef struct bs_losses:
        uint64_t overflow
        uint64_t underflow
    void bs_narrow(const uint8_t*, uint8_t*, size_t, bint brain, bint vector, bs_losses*)
    void bs_widen(const uint8_t*, uint8_t*, size_t, bint brain, bint vector)

ctypedef struct Cast:
    Element source
    Element target
    bint clamp
    bint vector
    bs_losses losses

cdef uint64_t[4] INFINITY_BITS = [0x7ff0000000000000, 0x7f800000, 0x7c00, 0x7f80]


cdef Cast plan_cast(object source, object target, bint clamp, bint scalar) except *:
    cdef Cast plan = Cast(
        element_of(source), element_of(target), clamp, HAS_VECTOR and not scalar, bs_losses(0, 0)
    )
    if is_float(plan.source) != is_float(plan.target):
        raise ValueError(f"cannot cast {source} to {target}")
    return plan


cdef void to_f32(Cast* plan, const uint8_t* source, uint8_t* out, size_t count) noexcept nogil:
    cdef size_t index
    cdef uint64_t overflow = 0, underflow = 0
    cdef double wide
    cdef float narrow
    if plan.source != F64:
        bs_widen(source, out, count, plan.source == BF16, plan.vector)
        return
    for index in range(count):
        wide = bs_load_f64(source + 8 * index)
        narrow = <float>wide
        bs_store_f32(out + 4 * index, narrow)
        overflow += (isinf(narrow) != 0) & (isinf(wide) == 0)
        underflow += (narrow == 0) & (wide != 0)
    plan.losses.overflow += overflow
    plan.losses.underflow += underflow


cdef void from_f32(Cast* plan, const uint8_t* source, uint8_t* out, size_t count) noexcept nogil:
    cdef size_t index
    if plan.target != F64:
        bs_narrow(source, out, count, plan.target == BF16, plan.vector, &plan.losses)
        return
    for index in range(count):
        bs_store_f64(out + 8 * index, bs_load_f32(source + 4 * index))


cdef inline bint infinite_at(const uint8_t* at, Element element) noexcept nogil:
    cdef uint64_t bits = 0
    cdef size_t width = WIDTH[<int>element]
    memcpy(&bits, at, width)
    return bits & (UINT64_MAX >> (65 - 8 * width)) == INFINITY_BITS[<int>element]


cdef void clamp_overflow(Cast* plan, const uint8_t* source, uint8_t* out, size_t n) noexcept nogil:
    cdef size_t width = WIDTH[<int>plan.target], _index
    cdef uint64_t bits = 0
    for _index in range(n):
        if infinite_at(out, plan.target) and not infinite_at(source, plan.source):
            memcpy(&bits, out, width)
            store_bits(out, width, bits - 1)  # the largest finite value lies just below infinity
        source += WIDTH[<int>plan.source]
        out += width


cdef void run_cast(Cast* plan, const uint8_t* source, uint8_t* out, size_t count) noexcept nogil:
    cdef uint8_t[4096] floats
    cdef size_t done = 0, step, index
    cdef size_t source_width = WIDTH[<int>plan.source], width = WIDTH[<int>plan.target]
    cdef uint64_t overflow_before = plan.losses.overflow
    cdef Number number
    if plan.source == plan.target:
        memcpy(out, source, count * width)
    elif not is_float(plan.source):
        for index in range(count):
            load_integer(source + index * source_width, plan.source, &number)
            if plan.target == BOOL:
                out[index] = number.bits != 0
            elif not store_integer(out + index * width, plan.target, &number):
                plan.losses.overflow += 1
        return
    elif plan.source == F32:
        from_f32(plan, source, out, count)
    elif plan.target == F32:
        to_f32(plan, source, out, count)
    else:
        # By way of f32, so f64 rounds twice, as it does in Burn.
        while done < count:
            step = min(count - done, <size_t>1024)
            to_f32(plan, source + done * source_width, floats, step)
            from_f32(plan, floats, out + done * width, step)
            done += step
    if plan.clamp and plan.losses.overflow != overflow_before:
        clamp_overflow(plan, source, out, count)


def cast(source, out, source_type, target_type, bint clamp=False, bint scalar=False):
    """Fills `out` from `source`, and returns the counts of overflow and of underflow to zero."""
    cdef Cast plan = plan_cast(source_type, target_type, clamp, scalar)
    cdef Borrowed given = borrow(source), result = borrow(out, True)
    cdef size_t count = given.size // WIDTH[<int>plan.source]
    if given.size % WIDTH[<int>plan.source] or result.size != count * WIDTH[<int>plan.target]:
        raise ValueError("the buffers hold different numbers of elements")
    if count:
        with nogil:
            run_cast(&plan, given.data, result.data, count)
    return plan.losses.overflow, plan.losses.underflow
