# Inflating in two steps. Tokens can be read from any block on; bytes are made from them in order.

cdef extern from "inflate.h" nogil:
    ctypedef enum bs_verdict:
        BS_READ_ON
        BS_NEEDS_INPUT
        BS_BAD_BLOCK_TYPE
        BS_BAD_STORED_LENGTH
        BS_BAD_CODE_LENGTHS
        BS_BAD_CODE
    ctypedef enum bs_place:
        BS_BETWEEN_BLOCKS
        BS_STREAM_ENDED
    ctypedef struct bs_tokens:
        size_t literal_count
        size_t match_count
    ctypedef struct bs_window:
        size_t size
    ctypedef struct bs_inflater:
        bs_place place
        bs_tokens tokens
    bint bs_has_fast_shifts()
    void bs_restart_inflater(bs_inflater*)
    bs_verdict bs_read_tokens(bs_inflater*, const uint8_t*, size_t, size_t* at, size_t stop, bint)
    size_t bs_find_block(bs_inflater*, const uint8_t* data, size_t end, size_t stop)
    size_t bs_bytes_left(const bs_tokens*)
    bint bs_expand(bs_tokens*, bs_window*, uint8_t* out, size_t size)

cdef bint HAS_FAST_SHIFTS = HAS_VECTOR and bs_has_fast_shifts()
cdef size_t LONGEST_PIECE = 1 << 28  # so that its bits can be counted in 32
cdef dict DEFLATE_DAMAGE = {
    BS_BAD_BLOCK_TYPE: "a block is of no known type",
    BS_BAD_STORED_LENGTH: "a stored block has two different lengths",
    BS_BAD_CODE_LENGTHS: "a block's Huffman codes are not valid",
    BS_BAD_CODE: "a code stands for nothing",
}


@cython.final
cdef class Tokenizer:
    """Reads a deflate stream into literals and matches, a batch at a time, on one thread at a time.

    Positions count the bits of the whole input. The stream must be followed by 8 more bytes.
    """

    cdef bs_inflater* inflater
    cdef bs_verdict verdict
    cdef bint fast_shifts
    cdef readonly uint64_t batch_start
    cdef readonly uint64_t position

    def __cinit__(self, bint scalar=False):
        self.inflater = <bs_inflater*>malloc(sizeof(bs_inflater))
        if self.inflater == NULL:
            raise MemoryError()
        self.fast_shifts = HAS_FAST_SHIFTS and not scalar
        self.restart(0)

    def __dealloc__(self):
        free(self.inflater)

    def restart(self, uint64_t position):
        """Expects a block to begin at `position`."""
        bs_restart_inflater(self.inflater)
        self.verdict = BS_READ_ON
        self.batch_start = self.position = position

    def find_block(self, piece, uint64_t offset, size_t within):
        """Restarts where a block seems to begin, in the first `within` bytes of `piece`.

        The piece is the input from byte `offset` on. Returns whether there is such a place.
        """
        cdef Borrowed given = borrow(piece)
        cdef size_t size = min(given.size, LONGEST_PIECE), found
        with nogil:
            found = bs_find_block(self.inflater, given.data, 8 * size, 8 * min(within, size))
        self.restart(8 * offset + (0 if found == SIZE_MAX else found))
        return found != SIZE_MAX

    def read(self, piece, uint64_t offset, uint64_t stop=UINT64_MAX):
        """Replaces the batch with the next one in `piece`, the input from byte `offset` on.

        No block is begun at or after the position `stop`.
        """
        cdef Borrowed given = borrow(piece)
        cdef uint64_t first = 8 * offset
        cdef size_t end = 8 * min(given.size, LONGEST_PIECE), at, last
        if self.position < first or self.position - first > end:
            raise ValueError("the piece does not hold the position")
        at = <size_t>(self.position - first)
        last = <size_t>min(max(stop, first) - first, <uint64_t>end + 1)
        with nogil:
            self.verdict = bs_read_tokens(
                self.inflater, given.data, end, &at, last, self.fast_shifts
            )
        self.batch_start, self.position = self.position, first + at

    @property
    def size(self):
        """How many bytes the batch has yet to give."""
        return bs_bytes_left(&self.inflater.tokens)

    @property
    def literals(self):
        return self.inflater.tokens.literal_count

    @property
    def matches(self):
        return self.inflater.tokens.match_count

    @property
    def between_blocks(self):
        return self.inflater.place == BS_BETWEEN_BLOCKS

    @property
    def ended(self):
        return self.inflater.place == BS_STREAM_ENDED

    @property
    def needs_input(self):
        return self.verdict == BS_NEEDS_INPUT

    @property
    def damage(self):
        """What is wrong at `position`, or None."""
        return DEFLATE_DAMAGE.get(self.verdict)


@cython.final
cdef class Expander:
    """Makes the bytes of one deflate stream from its batches, which it must be given in order."""

    cdef bs_window window

    def take(self, Tokenizer batch not None, size_t most):
        """The batch's next bytes, or None if a match reaches back to before the stream."""
        cdef bs_tokens* tokens = &batch.inflater.tokens
        cdef size_t size = min(most, bs_bytes_left(tokens))
        cdef bytes chunk = PyBytes_FromStringAndSize(NULL, size)
        cdef uint8_t* out = <uint8_t*>PyBytes_AsString(chunk)
        cdef bint valid
        with nogil:
            valid = bs_expand(tokens, &self.window, out, size)
        return chunk if valid else None
