"""Reads JPEG XL's bit fields and entropy-coded integers (ISO/IEC 18181-1), as far as the image header needs them."""

from collections.abc import Sequence

_ANS_BITS = 12
_ANS_TOTAL = 1 << _ANS_BITS
_ANS_FINAL_STATE = 0x130000
_RUN = 13
"""The log-count that stands for a run of equal frequencies."""
_CODE_LENGTH_ORDER = (1, 2, 3, 4, 0, 5, 17, 6, 16, *range(7, 16))

_PrefixCode = dict[str, int]
"""Symbols by their bits, in the order in which those are read."""
_CODE_LENGTH_CODE = {"00": 0, "1110": 1, "110": 2, "01": 3, "10": 4, "1111": 5}
_LOG_COUNT_CODE = {
    bits: symbol
    for symbol, bits in enumerate(
        ("10001", "1101", "1111", "1100", "1001", "1110", "001", "010", "101", "011", "000", "100001", "1000000")
    )
} | {"1000001": _RUN}


def require(is_valid: object) -> None:
    """Raise OSError unless a condition on the header's content holds."""
    if not is_valid:
        raise OSError("the JPEG XL header is not valid")


class BitReader:
    """Reads fields, least significant bit first. Reading past the end raises OSError."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def skip(self, count: int) -> None:
        self._position += count
        if self._position > 8 * len(self._data):
            raise OSError("truncated")

    def bits(self, count: int) -> int:
        start = self._position
        self.skip(count)
        value = int.from_bytes(self._data[start // 8 : self._position // 8 + 1], "little")
        return (value >> start % 8) & ((1 << count) - 1)

    def flag(self) -> bool:
        return bool(self.bits(1))

    def u32(self, *forms: tuple[int, int]) -> int:
        """Read two bits that select one of four forms, each an offset and the number of bits to add to it."""
        offset, count = forms[self.bits(2)]
        return offset + self.bits(count)

    def enum(self) -> int:
        return self.u32((0, 0), (1, 0), (2, 4), (18, 6))

    def u64(self) -> int:
        if (form := self.bits(2)) < 3:
            return (0, 1, 17)[form] + self.bits(4 * form)
        value, shift = self.bits(12), 12
        while shift < 64 and self.flag():
            value |= self.bits(min(8, 64 - shift)) << shift
            shift += 8
        return value

    def exponential(self, exponent_bits: int) -> int:
        """Read 0, or an exponent followed by a mantissa of that many bits."""
        if not self.flag():
            return 0
        exponent = self.bits(exponent_bits)
        return (1 << exponent) + self.bits(exponent)

    def symbol(self, code: _PrefixCode) -> int:
        bits = ""
        while bits not in code:
            require(len(bits) < 15)
            bits += "1" if self.flag() else "0"
        return code[bits]


class _HybridInteger:
    """Expands a token to an integer. A large token gives the length and some outer bits, and the rest follow raw."""

    def __init__(self, reader: BitReader, alphabet_bits: int) -> None:
        self._split, self._high, self._low = reader.bits(alphabet_bits.bit_length()), 0, 0
        if self._split != alphabet_bits:
            self._high = reader.bits(self._split.bit_length())
            self._low = reader.bits((self._split - self._high).bit_length())
            require(self._high + self._low <= self._split)

    def read(self, reader: BitReader, token: int) -> int:
        if token < 1 << self._split:
            return token
        in_token = self._high + self._low
        raw_bits = self._split - in_token + ((token - (1 << self._split)) >> in_token)
        require(raw_bits < 32)
        high = (token >> self._low) % (1 << self._high) + (1 << self._high)
        return (high << raw_bits | reader.bits(raw_bits)) << self._low | token % (1 << self._low)


class EntropyDecoder:
    """Decodes integers that are coded with ANS or prefix codes, and optionally LZ77. ``values`` holds those so far."""

    def __init__(self, reader: BitReader, contexts: int, allow_lz77: bool = True) -> None:
        self._reader = reader
        self.values: list[int] = []
        self._copies_left = self._distance = 0
        self._first_copy_token = 1 << 16  # Beyond every alphabet.
        if reader.flag():
            require(allow_lz77)
            self._first_copy_token = reader.u32((224, 0), (512, 0), (4096, 0), (8, 15))
            self._shortest_copy = reader.u32((3, 0), (4, 0), (5, 2), (9, 8))
            self._copy_length = _HybridInteger(reader, 8)
            contexts += 1  # The last context is that of the distances.
        self._clusters = _context_map(reader, contexts)
        clusters = range(max(self._clusters) + 1)
        self._uses_prefix_codes = reader.flag()
        alphabet_bits = 15 if self._uses_prefix_codes else 5 + reader.bits(2)
        self._integers = [_HybridInteger(reader, alphabet_bits) for _ in clusters]
        if self._uses_prefix_codes:
            sizes = [1 + reader.exponential(4) for _ in clusters]
            self._codes = [_prefix_code(reader, size) for size in sizes]
            self._state = _ANS_FINAL_STATE
        else:
            self._tables = [_AliasTable(_frequencies(reader), alphabet_bits) for _ in clusters]
            self._state = reader.bits(32)

    def read(self, context: int) -> None:
        """Append the next integer to ``values``."""
        if not self._copies_left:
            cluster = self._clusters[context]
            if (token := self._token(cluster)) < self._first_copy_token:
                self.values.append(self._integers[cluster].read(self._reader, token))
                return
            length = self._copy_length.read(self._reader, token - self._first_copy_token)
            self._copies_left, cluster = self._shortest_copy + length, self._clusters[-1]
            distance = 1 + self._integers[cluster].read(self._reader, self._token(cluster))
            self._distance = min(distance, len(self.values), 1 << 20)
        self._copies_left -= 1
        self.values.append(self.values[-self._distance] if self._distance else 0)

    def finish(self) -> list[int]:
        """Check the final ANS state, which serves as a checksum, and return ``values``."""
        require(self._state == _ANS_FINAL_STATE)
        return self.values

    def _token(self, cluster: int) -> int:
        if self._uses_prefix_codes:
            return self._reader.symbol(self._codes[cluster])
        table = self._tables[cluster]
        token, offset = table.look_up(self._state % _ANS_TOTAL)
        self._state = table.frequencies[token] * (self._state >> _ANS_BITS) + offset
        if self._state < 1 << 16:
            self._state = self._state << 16 | self._reader.bits(16)
        return token


class _AliasTable:
    """Maps ANS slots to symbols by the alias method: each bucket holds its own symbol, and above a cutoff one other."""

    def __init__(self, frequencies: list[int], alphabet_bits: int) -> None:
        buckets, size = 1 << alphabet_bits, _ANS_TOTAL >> alphabet_bits
        require(len(frequencies) <= buckets and sum(frequencies) == _ANS_TOTAL)
        self.frequencies, self._size = frequencies, size
        if _ANS_TOTAL in frequencies:  # A lone symbol leaves the state as it is.
            self._cutoffs = [0] * buckets
            self._aliases = [(frequencies.index(_ANS_TOTAL), bucket * size) for bucket in range(buckets)]
            return
        self._cutoffs = cutoffs = frequencies + [0] * (buckets - len(frequencies))
        self._aliases = [(0, 0)] * buckets
        overfull = [bucket for bucket in range(buckets) if cutoffs[bucket] > size]
        underfull = [bucket for bucket in range(buckets) if cutoffs[bucket] < size]
        while overfull:
            giver, taker = overfull.pop(), underfull.pop()
            cutoffs[giver] -= size - cutoffs[taker]
            self._aliases[taker] = giver, cutoffs[giver] - cutoffs[taker]
            if cutoffs[giver] != size:
                (overfull if cutoffs[giver] > size else underfull).append(giver)

    def look_up(self, slot: int) -> tuple[int, int]:
        """Return a slot's symbol, and its rank among the slots of that symbol."""
        bucket, position = divmod(slot, self._size)
        if position < self._cutoffs[bucket]:
            return bucket, position
        symbol, offset = self._aliases[bucket]
        return symbol, offset + position


def _context_map(reader: BitReader, contexts: int) -> list[int]:
    """Return the cluster of each context. The contexts of a cluster share one distribution."""
    if contexts == 1:
        return [0]
    if reader.flag():
        width = reader.bits(2)
        return [reader.bits(width) for _ in range(contexts)]
    moves_to_front, decoder = reader.flag(), EntropyDecoder(reader, 1, allow_lz77=contexts > 2)
    for _ in range(contexts):
        decoder.read(0)
    clusters = decoder.finish()
    require(max(clusters) < 256)
    if moves_to_front:
        recent = list(range(256))
        for context, rank in enumerate(clusters):
            recent.insert(0, recent.pop(rank))
            clusters[context] = recent[0]
    return clusters


def _frequencies(reader: BitReader) -> list[int]:
    """Read an ANS distribution, whose frequencies sum to 4096."""
    if reader.flag():  # One or two symbols.
        symbols = [reader.exponential(3) for _ in range(1 + reader.bits(1))]
        frequencies = [0] * (max(symbols) + 1)
        if len(symbols) == 2:
            frequencies[symbols[0]] = reader.bits(_ANS_BITS)
        frequencies[symbols[-1]] = _ANS_TOTAL - sum(frequencies)
        return frequencies
    if reader.flag():  # A uniform distribution.
        size = reader.exponential(3) + 1
        return [(_ANS_TOTAL + size - 1 - symbol) // size for symbol in range(size)]
    width = 0
    while width < 3 and reader.flag():
        width += 1
    precision, size = reader.bits(width) + (1 << width) - 1, reader.exponential(3) + 3
    log_counts: list[int] = []
    while len(log_counts) < size:
        log_count = reader.symbol(_LOG_COUNT_CODE)
        log_counts += [log_count] * (reader.exponential(3) + 4 if log_count == _RUN else 1)
    # The first of the largest frequencies is not stored, as it follows from the sum.
    omitted = max(range(size), key=lambda symbol: log_counts[symbol] % _RUN)
    frequencies = [0] * size
    for symbol, log_count in enumerate(log_counts[:size]):
        if log_count == _RUN:
            frequencies[symbol] = frequencies[symbol - 1]
        elif log_count and symbol != omitted:
            exponent = log_count - 1
            stored = min(exponent, max(0, precision - (_ANS_BITS - exponent) // 2))
            frequencies[symbol] = (1 << exponent) + (reader.bits(stored) << (exponent - stored))
    frequencies[omitted] = _ANS_TOTAL - sum(frequencies)
    require(frequencies[omitted] > 0)
    return frequencies


def _prefix_code(reader: BitReader, size: int) -> _PrefixCode:
    """Read a prefix code for ``size`` symbols, in Brotli's form (RFC 7932, sections 3.4 and 3.5)."""
    if size == 1:
        return {"": 0}
    if (skipped := reader.bits(2)) == 1:  # Up to four symbols, listed.
        symbols = [reader.bits((size - 1).bit_length()) for _ in range(reader.bits(2) + 1)]
        lengths: Sequence[int] = ((1,), (1, 1), (1, 2, 2), (2, 2, 2, 2))[len(symbols) - 1]
        if len(symbols) == 4 and reader.flag():
            lengths = (1, 2, 3, 3)
        return _canonical_code(dict(zip(symbols, lengths, strict=True)))
    code_lengths, space = {}, 32
    for symbol in _CODE_LENGTH_ORDER[skipped:]:
        if space > 0 and (length := reader.symbol(_CODE_LENGTH_CODE)):
            code_lengths[symbol] = length
            space -= 32 >> length
    return _canonical_code(dict(enumerate(_symbol_lengths(reader, _canonical_code(code_lengths), size))))


def _symbol_lengths(reader: BitReader, code: _PrefixCode, size: int) -> list[int]:
    """Read each symbol's code length. 16 repeats the last length above zero, and 17 repeats zero."""
    lengths: list[int] = []
    space, last_length, last_symbol, run = 1 << 15, 8, 0, 0
    while len(lengths) < size and space > 0:
        if (symbol := reader.symbol(code)) < 16:
            length, count, last_length = symbol, 1, symbol or last_length
        else:
            length, width = (last_length, 2) if symbol == 16 else (0, 3)
            earlier = run if symbol == last_symbol else 0  # Successive repeats are digits of one longer run.
            run = (max(earlier - 2, 0) << width) + reader.bits(width) + 3
            count = run - earlier
        require(len(lengths) + count <= size)
        lengths += [length] * count
        if length:
            space -= count << (15 - length)
        last_symbol = symbol
    require(space == 0)
    return lengths


def _canonical_code(lengths: dict[int, int]) -> _PrefixCode:
    """Return the canonical Huffman code for these lengths by symbol. A lone symbol takes no bits."""
    used = sorted((length, symbol) for symbol, length in lengths.items() if length)
    if len(used) == 1:
        return {"": used[0][1]}
    code, position = {}, 0
    for length, symbol in used:
        code[f"{position:015b}"[:length]] = symbol
        position += 1 << (15 - length)
    require(position == 1 << 15)
    return code
